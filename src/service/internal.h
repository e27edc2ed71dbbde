#pragma once

#include "sandbox/sandbox.h"
#include "service/service.h"
#include "template/templates.h"

struct service {
    struct fleet *fleet;
    struct templates *templates;
    struct images *images;
    struct builds *builds;
    char *api_key;
};

/* Checks the caller, and gives a hold on one of its sandboxes. */
struct sandbox *service_find(struct service *service, const struct caller *caller, const char *id,
                             struct error *err);

/* Checks a visitor's token, and gives a hold on the sandbox that it has come for. */
struct sandbox *service_find_host(struct service *service, const struct visitor *visitor,
                                  struct error *err);
