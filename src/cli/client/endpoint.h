/* Which server a client command talks to, and with what key. There is no default in any cloud. */
#pragma once

#include "base/error.h"

struct endpoint {
    char *api_url;
    char *sandbox_url;
    char *key;
};

/*
 * The server of the data folder, unless that is NULL. Then it is E2B_API_URL's, or else that of the
 * default folder. endpoint_free() is due even after a failure.
 */
int endpoint_find(struct endpoint *out, const char *data_dir, struct error *err);
void endpoint_free(struct endpoint *endpoint);
