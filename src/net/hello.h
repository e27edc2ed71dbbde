/* Finds the server name (SNI) in the first bytes of a TLS connection. It does no I/O. */
#pragma once

#include "base/error.h"
#include "net/address.h"

#define HELLO_LIMIT (16 * KiB)

/* The records that have been read, so that none is read twice. Zeroed before the first call. */
struct hello {
    size_t read;
    size_t joined_len;
    uint8_t joined[HELLO_LIMIT];
};

/*
 * Takes all the bytes that have come so far. Returns 1 with the name, or 0 if more are needed.
 * Bytes that are not a ClientHello with exactly one name, within HELLO_LIMIT, are ERROR_INVALID.
 */
int hello_server_name(struct hello *progress, const void *data, size_t len, char name[NAME_SIZE],
                      struct error *err);
