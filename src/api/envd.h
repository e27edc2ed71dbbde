/* E2B's envd protocol, which the server speaks on behalf of every sandbox. */
#pragma once

#include "api/api.h"

/* Adds envd's part of api_list_routes(). */
void envd_list_routes(json_t *list);

/* Whether a request that names no sandbox is envd's all the same: a signed URL or a preflight. */
bool envd_claims(const struct http_request *request);

/* Answers a request to port ENVD_PORT of a sandbox, which need not exist, or one that it claims,
 * with sandbox_id NULL. */
void envd_handle(struct api *api, struct http_request *request, const char *sandbox_id);
