#include "wire/websocket.h"

#include <string.h>

#include "base/random.h"

#define FINAL 0x80
#define RESERVED 0x70
#define OPCODE 0x0f
#define MASKED 0x80
#define MASK_SIZE 4
#define LENGTH_IN_2_BYTES 126
#define LENGTH_IN_8_BYTES 127

#define ACCEPT_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
#define SHA1_BLOCK 64
#define SHA1_WORDS 5

static void append_number(struct buffer *out, uint64_t number, size_t bytes)
{
    while (bytes-- > 0)
        buffer_append(out, &(uint8_t){ (uint8_t)(number >> 8 * bytes) }, 1);
}

static uint64_t read_number(const uint8_t *data, size_t bytes)
{
    uint64_t number = 0;
    for (size_t i = 0; i < bytes; i++)
        number = number << 8 | data[i];
    return number;
}

static void apply_mask(uint8_t *data, size_t len, const uint8_t mask[MASK_SIZE])
{
    for (size_t i = 0; i < len; i++)
        data[i] ^= mask[i % MASK_SIZE];
}

static size_t length_bytes(uint64_t short_length)
{
    return short_length == LENGTH_IN_8_BYTES ? 8 : short_length == LENGTH_IN_2_BYTES ? 2 : 0;
}

void websocket_append(struct buffer *out, enum websocket_opcode opcode, const void *data,
                      size_t len, bool masked)
{
    size_t short_length = len > UINT16_MAX ? LENGTH_IN_8_BYTES : MIN(len, LENGTH_IN_2_BYTES);
    append_number(out, FINAL | opcode, 1);
    append_number(out, (masked ? MASKED : 0) | short_length, 1);
    append_number(out, len, length_bytes(short_length));
    uint8_t mask[MASK_SIZE];
    if (masked) {
        random_bytes(mask, sizeof(mask));
        buffer_append(out, mask, sizeof(mask));
    }
    buffer_append(out, data, len);
    if (masked)
        apply_mask(out->data + out->len - len, len, mask);
}

int websocket_parse(struct buffer *input, struct websocket_frame *out, struct error *err)
{
    uint8_t *head = input->data;
    if (input->len < 2)
        return 0;
    unsigned opcode = (head[0] & OPCODE) ?: WEBSOCKET_BINARY;
    if (head[0] & RESERVED ||
        (opcode != WEBSOCKET_BINARY && (opcode < WEBSOCKET_CLOSE || opcode > WEBSOCKET_PONG)))
        return error_set(err, ERROR_INVALID, "a WebSocket frame begins with 0x%02x", head[0]);

    bool masked = head[1] & MASKED;
    uint64_t len = head[1] & ~MASKED;
    size_t more = length_bytes(len), head_size = 2 + more + (masked ? MASK_SIZE : 0);
    if (input->len < head_size)
        return 0;
    if (more)
        len = read_number(head + 2, more);
    if (len > (opcode == WEBSOCKET_BINARY ? WEBSOCKET_FRAME_LIMIT : LENGTH_IN_2_BYTES - 1))
        return error_set(err, ERROR_INVALID, "a WebSocket frame has %ju bytes", (uintmax_t)len);
    if (input->len < head_size + len)
        return 0;
    if (masked)
        apply_mask(head + head_size, len, head + 2 + more);
    *out = (struct websocket_frame){ opcode, head + head_size, len, head_size + len };
    return 1;
}

/* The static agent has no OpenSSL, and the handshake's SHA-1 protects nothing. */

static uint32_t rotate(uint32_t word, unsigned bits)
{
    return word << bits | word >> (32 - bits);
}

static void sha1_add_block(uint32_t state[SHA1_WORDS], const uint8_t *block)
{
    uint32_t w[80], a = state[0], b = state[1], c = state[2], d = state[3], e = state[4];
    for (size_t i = 0; i < ARRAY_LEN(w); i++) {
        w[i] = i < 16 ? (uint32_t)read_number(block + 4 * i, 4)
                      : rotate(w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16], 1);
        uint32_t mixed = i < 20   ? ((b & c) | (~b & d)) + 0x5a827999
                         : i < 40 ? (b ^ c ^ d) + 0x6ed9eba1
                         : i < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc
                                  : (b ^ c ^ d) + 0xca62c1d6;
        mixed += rotate(a, 5) + e + w[i];
        e = d, d = c, c = rotate(b, 30), b = a, a = mixed;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d, state[4] += e;
}

void websocket_accept(const char *key, char out[WEBSOCKET_ACCEPT_SIZE])
{
    AUTO_BUFFER struct buffer text = { 0 };
    buffer_printf(&text, "%s" ACCEPT_SUFFIX, key);
    uint64_t bits = 8 * text.len;
    append_number(&text, 0x80, 1);
    while ((text.len + sizeof(bits)) % SHA1_BLOCK)
        append_number(&text, 0, 1);
    append_number(&text, bits, sizeof(bits));
    uint32_t state[SHA1_WORDS] = { 0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0 };
    for (size_t at = 0; at < text.len; at += SHA1_BLOCK)
        sha1_add_block(state, text.data + at);

    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    AUTO_BUFFER struct buffer digest = { 0 };
    for (size_t i = 0; i < SHA1_WORDS; i++)
        append_number(&digest, state[i], 4);
    append_number(&digest, 0, 1);
    for (size_t i = 0; i < WEBSOCKET_ACCEPT_SIZE - 2; i++)
        out[i] = digits[read_number(digest.data + i / 4 * 3, 3) >> (18 - i % 4 * 6) & 63];
    memcpy(out + WEBSOCKET_ACCEPT_SIZE - 2, "=", 2);
}
