/*
 * Screens the HTTP/1 requests on one connection: each must name the same host as the first. One
 * address often serves many sites, so checking the first request alone would check nothing.
 * It does no I/O.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define REQUEST_HEAD_LIMIT (64 * KiB)

struct requests;

struct requests *requests_new(void);
void requests_free(struct requests *requests);

/*
 * Takes the client's next bytes, and appends to out those that may go on to the server, unchanged.
 * A head is held back until all of it has passed. ERROR_INVALID is final.
 */
int requests_screen(struct requests *requests, const void *data, size_t len, struct buffer *out,
                    struct error *err);

/* The host, as name_parse() leaves it; empty until the first head has passed. */
const char *requests_host(const struct requests *requests);
