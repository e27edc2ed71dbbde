/* AES-256-GCM for the secret part of a record. Safe from any thread. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define CIPHER_KEY_SIZE 32

struct cipher;

struct cipher *cipher_new(const uint8_t key[CIPHER_KEY_SIZE], struct error *err);

/* Makes the key file if there is none. */
struct cipher *cipher_open(const char *key_file, struct error *err);
void cipher_close(struct cipher *cipher);

/* Appends base64. It opens only for the same owner. */
void cipher_seal(const struct cipher *cipher, const char *owner, const struct buffer *secret,
                 struct buffer *out);
int cipher_unseal(const struct cipher *cipher, const char *owner, const char *sealed,
                  struct buffer *out, struct error *err);
