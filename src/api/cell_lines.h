/* A cell's events as the reply to /execute: one JSON object a line. */
#pragma once

#include "http/server.h"
#include "sandbox/cell.h"

/* Starts zeroed, but for the request. */
struct cell_lines {
    struct http_request *request;
    struct buffer held;    /* lines that need not go yet */
    struct buffer cuts[2]; /* of stdout and stderr: the start of a character that is not whole */
};

/* The reply begins with the first line that is sent, so until then a failure can have a status. */
struct cell_sink cell_lines_sink(struct cell_lines *lines);

/*
 * Ends the reply. A failure before its beginning is left to the caller. One that means that the
 * sandbox has gone cuts the reply, which is how the SDKs learn of that.
 */
void cell_lines_end(struct cell_lines *lines, const struct error *failure);

void cell_lines_free(struct cell_lines *lines);

#define AUTO_CELL_LINES __attribute__((cleanup(cell_lines_free)))
