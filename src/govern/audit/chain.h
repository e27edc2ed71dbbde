/* The trail's files: segments of chained lines, and the head. Nothing here takes a lock. */
#pragma once

#include <openssl/evp.h>
#include <stdio.h>

#include "govern/audit.h"

#define CHAIN_FOLDER "audit"
#define CHAIN_HASH_LEN (AUDIT_HASH_SIZE - 1)

/* Kept allocated beyond the last record, for those that must be written on a full disk. */
#define CHAIN_RESERVE (2 * MiB)

/* Where a record's line is. A segment is known by the number of its first record. */
struct chain_place {
    uint64_t segment;
    uint64_t offset;
    uint32_t shown; /* the length without the secret and the newline */
    uint32_t length;
};

/* Reading */

/* Fills a buffer with the folder's segments, as uint64_t, in order. */
int chain_list(int folder, struct buffer *out, struct error *err);

int chain_read_head(int folder, struct audit_link *out, struct error *err);

/* Appends the first len bytes of a line. */
int chain_read(int folder, const struct chain_place *place, size_t len, struct buffer *out,
               struct error *err);

/* A new object from the shown part of a line, with its "hash". */
json_t *chain_parse(const char *line, size_t shown, struct error *err);

/* Walks a segment's lines. Starts zeroed. */
struct chain_reader {
    FILE *file;
    bool has_header;
    struct audit_link before; /* what the header says that the first record follows */

    char *line;
    size_t capacity;
    struct chain_place place;
    struct audit_link link; /* what the line says of itself; its number is 0 if it is malformed */
};

/* One of a later version is ERROR_UNSUPPORTED. */
int chain_reader_open(struct chain_reader *reader, int folder, uint64_t segment, struct error *err);

/* Gives 1 with the next line, or 0 at the end. Bytes that no newline follows are no line. */
int chain_reader_next(struct chain_reader *reader, struct error *err);

/* Whether the line's hash is what it must be after that one. */
bool chain_reader_follows(const struct chain_reader *reader, EVP_MD_CTX *digest,
                          const char *previous);

void chain_reader_close(struct chain_reader *reader);

#define AUTO_CHAIN_READER __attribute__((cleanup(chain_reader_close)))

EVP_MD_CTX *chain_digest_new(void);

/* Writing */

struct chain {
    int folder;
    int head;
    int file; /* of the newest segment */
    uint64_t segment;
    uint64_t size;
    uint64_t allocated;
    int64_t begun_at; /* when it got its first record, or was opened; else 0 */
    struct audit_link last;
    EVP_MD_CTX *digest;
    struct buffer line;
};

/* Leaves it without a segment. chain_close() is due even after a failure. */
int chain_open(struct chain *chain, const char *path, struct error *err);
void chain_close(struct chain *chain);

/* Goes on in a segment, and drops what follows its first `size` bytes. */
int chain_continue(struct chain *chain, uint64_t segment, uint64_t size, struct error *err);

/* Goes on in a new segment. On success the old one's descriptor, if it had one, is in *old. */
int chain_begin(struct chain *chain, int *old, struct error *err);

/* Sees to it that len bytes can be written with the reserve still whole. */
int chain_make_room(struct chain *chain, size_t len, struct error *err);

/*
 * Appends the next record. The text is its object without the opening brace, which gets a number
 * and a time before it; after the first `shown` bytes may come a tab and its secret.
 */
int chain_append(struct chain *chain, int64_t time, const struct buffer *text, size_t shown,
                 struct chain_place *out, struct error *err);

/* False if someone has changed, replaced or removed the segment that is being written. */
bool chain_is_intact(const struct chain *chain);

int chain_remove(int folder, uint64_t segment, struct error *err);
