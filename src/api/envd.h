/* E2B's envd protocol, which the server speaks on behalf of every sandbox. */
#pragma once

#include "api/api.h"

/* Answers a request to port ENVD_PORT of a sandbox, which need not exist. */
void envd_handle(struct api *api, struct http_request *request, const char *sandbox_id);
