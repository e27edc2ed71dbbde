/* E2B's code interpreter, which the server answers for port 49999 of every sandbox. */
#pragma once

#include "api/api.h"

#define INTERPRETER_PORT 49999

void interpreter_handle(struct api *api, struct http_request *request, const char *sandbox_id);
void interpreter_list_routes(json_t *list);
