/* The remote's settings, from the configuration and the usual AWS variables. */
#pragma once

#include "base/json.h"
#include "cli/config.h"

/* A new object as remote_open() takes it, which holds secrets; NULL if there is no remote. */
json_t *remote_settings(const struct config *config);
