/* The remote's settings, from the configuration and the usual AWS variables. */
#pragma once

#include "base/json.h"
#include "cli/config.h"

/* A new object as remote_open() takes it, which holds secrets; NULL if there is no remote. */
json_t *remote_settings(const struct config *config);

/* The same for another URL than store.remote. */
json_t *remote_settings_at(const struct config *config, const char *url);

/* NULL if it is unset or empty. */
const char *aws_variable(const char *name);
