/* A raw client, for tests of what goes over the wire. */
#pragma once

#include "base/buffer.h"

/* address is 127.0.0.1:PORT. */
int client_connect(const char *address);
void client_send(int fd, const char *text);

/* Reads up to the end of text, which must come, and leaves all that it read in seen. */
void client_expect(int fd, const char *text, struct buffer *seen);

/* Appends all that comes until the server closes. */
void client_read_to_end(int fd, struct buffer *seen);

/* On a connection of its own, sends a request and finishes. Gives all that came, as a new string.
 */
char *client_ask(const char *address, const char *request);

#define assert_contains(text, part)                      \
    do {                                                 \
        if (!strstr(text, part))                         \
            fail_msg("\"%s\" lacks \"%s\"", text, part); \
    } while (0)
