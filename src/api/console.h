/* The console's pages, from web/. They hold no data, and ask the control routes for it. */
#pragma once

#include "api/api.h"

#define CONSOLE_PATH "/console"

struct console_file {
    const char *name;
    size_t size;
    const char *bytes;
};

/* Written by scripts/embed. Ends with a zeroed row. */
extern const struct console_file console_files[];

/* Answers a GET of CONSOLE_PATH, or of a path beneath it. */
void console_handle(struct api *api, struct http_request *request);
