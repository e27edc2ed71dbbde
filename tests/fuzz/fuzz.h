/* What every fuzz target includes. A target aborts when a promise of its parser is broken. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "http/transport.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

#define REQUIRE(promise)                                                  \
    do {                                                                  \
        if (!(promise)) {                                                 \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #promise); \
            abort();                                                      \
        }                                                                 \
    } while (0)

typedef void parser_fn(const uint8_t *data, size_t len);

/* Kindred parsers share a target, and an input's first byte chooses among them. */
static inline int run_chosen(parser_fn *const *parsers, size_t count, const uint8_t *data,
                             size_t len)
{
    if (len > 0)
        parsers[data[0] % count](data + 1, len - 1);
    return 0;
}

/* Several files in one input lie between these marks. */
#define PART_MARK "\n~~~\n"

/* Replaces what out holds with the next part, and says whether there was one. */
static inline bool take_part(const uint8_t **data, size_t *len, struct buffer *out)
{
    const uint8_t *mark = memmem(*data, *len, PART_MARK, strlen(PART_MARK));
    size_t part = mark ? (size_t)(mark - *data) : *len;
    size_t taken = mark ? part + strlen(PART_MARK) : part;
    buffer_clear(out);
    buffer_append(out, *data, part);
    *data += taken;
    *len -= taken;
    return taken > 0;
}

/* An input that arrives in pieces of at most a size. */
struct feed {
    const uint8_t *data;
    size_t len;
    size_t piece;
};

/* A multipart_source. */
static inline ssize_t feed_next(void *context, const uint8_t **data, struct error *err)
{
    struct feed *feed = context;
    size_t len = MIN(feed->len, feed->piece);
    *data = feed->data;
    feed->data += len;
    feed->len -= len;
    return (ssize_t)len;
}

/*
 * Parses an input whole, then in small pieces. parse() writes down what it understood and says
 * whether it accepted all of it: neither may depend on where the network cut the bytes.
 */
static inline void require_same_in_pieces(const uint8_t *data, size_t len,
                                          bool (*parse)(struct feed feed, struct buffer *notes))
{
    AUTO_BUFFER struct buffer whole = { 0 };
    AUTO_BUFFER struct buffer pieces = { 0 };
    bool accepted = parse((struct feed){ data, len, SIZE_MAX }, &whole);
    REQUIRE(accepted == parse((struct feed){ data, len, 1 + len % 13 }, &pieces));
    REQUIRE(!accepted || (whole.len == pieces.len &&
                          memcmp(buffer_text(&whole), buffer_text(&pieces), whole.len) == 0));
}
