/* Base64, over OpenSSL's. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* The standard alphabet, padded. */
void base64_encode(struct buffer *out, const void *data, size_t len);

/* Appends what the text stands for. Takes the URL-safe alphabet too, and needs no padding. */
bool base64_decode(struct buffer *out, const char *text);
