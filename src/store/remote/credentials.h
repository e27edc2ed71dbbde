/* What `docker login` has saved. */
#pragma once

#include "base/json.h"

/*
 * Gives a new object with the "username", "password" and "identityToken" that config.json has for
 * a registry; it is empty if the file or the entry is missing. The file is in $DOCKER_CONFIG, or
 * else in ~/.docker. Credential helpers are not run.
 */
json_t *credentials_find(const char *host, struct error *err);
