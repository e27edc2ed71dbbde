/* The console's pages, from web/. They hold no data, and ask the control routes for it. */
#pragma once

#include "api/api.h"
#include "base/embedded.h"

#define CONSOLE_PATH "/console"

extern const struct embedded_file console_files[];

/* Answers a GET of CONSOLE_PATH, or of a path beneath it. */
void console_handle(struct api *api, struct http_request *request);
