/* The remote store and the cache. */
#pragma once

#include "base/json.h"
#include "service/service.h"

/* Gives a new object; see fleet_store_status(). */
json_t *service_store_status(struct service *service, const struct caller *caller,
                             struct error *err);

int service_recover(struct service *service, const struct caller *caller, const char *id,
                    struct error *err);
