/* The remote's objects that are named by their digests. */
#pragma once

#include "store/digest.h"
#include "store/document.h"
#include "store/remote/layout.h"
#include "store/remote/remote.h"

#define OBJECT_LIMIT GiB

/* How many requests to have in flight, where each is small. */
#define REMOTE_WIDTH 32

struct object_key {
    char text[sizeof(REMOTE_MANIFESTS) + sizeof(struct digest_text)];
};

struct object_key object_key(const char *folder, const struct digest *digest);

/* From a digest in hex, which may be NULL. One that is none is an error. */
int object_parse_key(const char *folder, const json_t *hex, struct object_key *out,
                     struct error *err);

/* Appends an object, once it has been checked against its name. */
int object_get(struct remote_store *remote, const struct object_key *key, struct buffer *out,
               struct error *err);

int object_get_document(struct remote_store *remote, const struct object_key *key,
                        const char *magic, struct document *out, struct error *err);
