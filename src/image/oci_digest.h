/* Digests as OCI writes them. Only SHA-256 is in use anywhere. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define DIGEST_PREFIX "sha256:"
#define DIGEST_SIZE (sizeof(DIGEST_PREFIX) + 64)

/* One that is valid is safe in a path and in a URL. */
bool oci_digest_is_valid(const char *text);

void oci_digest_of(const void *data, size_t len, char out[DIGEST_SIZE]);

struct digester;

struct digester *digester_new(void);
void digester_add(struct digester *digester, const void *data, size_t len);

/* Frees the digester. */
void digester_finish(struct digester *digester, char out[DIGEST_SIZE]);
