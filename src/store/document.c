#include "store/document.h"

#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

#define DOCUMENT_VERSION 1

struct document_header {
    char magic[8];
    uint32_t version;
    uint32_t head_len;
};

void document_free(struct document *document)
{
    json_decref(take_pointer(&document->head));
    buffer_free(&document->body);
}

void document_encode(const char *magic, const json_t *head, const struct buffer *body,
                     struct buffer *out)
{
    AUTO_FREE char *text = json_dumps(head, JSON_COMPACT | JSON_SORT_KEYS);
    struct document_header header = { .version = DOCUMENT_VERSION, .head_len = strlen(text) };
    memcpy(header.magic, magic, sizeof(header.magic));
    size_t start = out->len;
    buffer_append(out, &header, sizeof(header));
    buffer_append_text(out, text);
    if (body)
        buffer_append(out, body->data, body->len);
    uint64_t checksum = XXH3_64bits(out->data + start, out->len - start);
    buffer_append(out, &checksum, sizeof(checksum));
}

static int damaged(struct error *err)
{
    return error_set(err, ERROR_INTERNAL, "it is damaged");
}

int document_decode(const char *magic, const struct buffer *bytes, struct document *out,
                    struct error *err)
{
    struct document_header header;
    uint64_t checksum;
    if (bytes->len < sizeof(header) + sizeof(checksum))
        return damaged(err);
    size_t len = bytes->len - sizeof(checksum);
    memcpy(&header, bytes->data, sizeof(header));
    memcpy(&checksum, bytes->data + len, sizeof(checksum));
    if (memcmp(header.magic, magic, sizeof(header.magic)) != 0)
        return damaged(err);
    if (header.version != DOCUMENT_VERSION)
        return error_set(err, ERROR_UNSUPPORTED, "it is damaged or of a newer format (version %u)",
                         header.version);
    if (checksum != XXH3_64bits(bytes->data, len) || header.head_len > len - sizeof(header))
        return damaged(err);

    const uint8_t *head = bytes->data + sizeof(header);
    if (!(out->head = json_parse_object(head, header.head_len, err)))
        return damaged(err);
    buffer_append(&out->body, head + header.head_len, len - sizeof(header) - header.head_len);
    return 0;
}
