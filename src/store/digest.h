/* SHA-256, which names blocks and the remote's objects. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct digest {
    uint8_t bytes[32];
};

struct digest_text {
    char hex[2 * sizeof(struct digest) + 1];
};

struct digest digest_of(const void *data, size_t len);
bool digest_equal(const struct digest *a, const struct digest *b);
struct digest_text digest_format(const struct digest *digest);

/* Takes 64 lowercase hex digits and nothing else, or NULL. */
bool digest_parse(const char *hex, struct digest *out);
