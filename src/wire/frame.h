/* What travels on the pipe, for the files of this room. docs/protocol.md gives the reasons. */
#pragma once

#include <assert.h>

#include "base/buffer.h"
#include "wire/session.h"

/* Ends a greeting, and occurs nowhere else in what the host sends. It holds no hex digit. */
#define GREETING_MAGIC "<RAMET!GREETING>"
#define GREETING_MAGIC_LEN (sizeof(GREETING_MAGIC) - 1)

/* The longest encoded greeting that any version may send. */
#define GREETING_LIMIT (8 * KiB)

#define FRAME_PAYLOAD_LIMIT (64 * KiB)
#define STREAM_ID_LIMIT (UINT64_C(1) << 56)

enum frame_flag {
    FRAME_OPEN = 1 << 0,    /* the sender opened the stream and has heard nothing of it yet */
    FRAME_END = 1 << 1,     /* no byte follows this payload */
    FRAME_CLOSED = 1 << 2,  /* the sender reads no more */
    FRAME_RESET = 1 << 3,   /* the sender has forgotten the stream */
    FRAME_ADOPTED = 1 << 4, /* the sender only reads, and does not know what was written */
    FRAME_FLAGS = (1 << 5) - 1,
};

/* Followed by len bytes of payload and a zero byte. */
struct frame {
    uint64_t stream;
    uint64_t offset; /* of the payload in the stream */
    uint64_t ack;    /* how much of the other direction the sender has consumed */
    uint32_t len;
    uint32_t flags; /* its last byte, and so the header's, is zero */
};

/* The first thing that the guest sends in an epoch. */
struct answer {
    uint8_t nonce[16];
    uint64_t version;
    uint64_t highest_stream; /* of those that any host has opened */
};

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the structures are the format");
static_assert(sizeof(struct frame) == 32 && sizeof(struct answer) == 32, "they have no padding");

enum frame_status {
    FRAME_WHOLE,
    FRAME_PARTIAL,
    FRAME_BROKEN,
};

static inline size_t frame_size(const struct frame *frame)
{
    return sizeof(*frame) + frame->len + 1;
}

void frame_append(struct buffer *out, const struct frame *frame, const uint8_t *payload);

/* Reads the header of the frame that input starts with. */
enum frame_status frame_parse(const struct buffer *input, struct frame *frame);

/* How many of the bytes, at least one, a frame of the host may carry without holding the magic. */
size_t frame_safe_len(const uint8_t *payload, size_t len);

void greeting_append(struct buffer *out, const struct greeting *greeting);

/* Whether input ends with a greeting. If it does not, this takes constant time. */
bool greeting_parse_tail(const struct buffer *input, struct greeting *greeting);
