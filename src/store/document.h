/*
 * The one shape of the small files that describe data which lies elsewhere: a magic, a version, a
 * JSON object, any bytes, and a checksum. docs/remote.md has the fields.
 */
#pragma once

#include "base/json.h"

/* Zeroed means empty. */
struct document {
    json_t *head;
    struct buffer body;
};

void document_free(struct document *document);

#define AUTO_DOCUMENT __attribute__((cleanup(document_free)))

/* The magic has eight letters. The body may be NULL. Equal contents give equal bytes. */
void document_encode(const char *magic, const json_t *head, const struct buffer *body,
                     struct buffer *out);

/* A failure says "it is damaged", or that it is of a newer format. */
int document_decode(const char *magic, const struct buffer *bytes, struct document *out,
                    struct error *err);
