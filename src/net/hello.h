/* Finds the server name (SNI) in the first bytes of a TLS connection. A pure function. */
#pragma once

#include "base/error.h"
#include "net/address.h"

#define HELLO_LIMIT (16 * KiB)

/*
 * Returns 1 with the name, or 0 if more bytes are needed. Bytes that are not a ClientHello with
 * exactly one name, complete within HELLO_LIMIT, are ERROR_INVALID.
 */
int hello_server_name(const void *data, size_t len, char name[NAME_SIZE], struct error *err);
