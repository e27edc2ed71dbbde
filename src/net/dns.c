#include "net/dns.h"

#include <ctype.h>

#include "base/cursor.h"
#include "base/text.h"

#define HEADER_SIZE 12
#define CLASS_INTERNET 1
#define TYPE_OPTIONS 41
#define LABEL_LIMIT 63
#define LABEL_POINTER 0xc0
#define PLAIN_DATAGRAM_LIMIT 512

enum {
    FLAG_REPLY = 0x8000,
    FLAGS_OPCODE = 0x7800,
    FLAG_TRUNCATED = 0x0200,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
    FLAGS_RESULT = 0x000f,
};

/* The header and the question, with which every message that we take begins. */
struct opening {
    struct dns_question question;
    uint16_t flags;
    uint16_t answers;
    struct cursor rest;
};

/* A dot or a NUL inside a label would let one name pass for another, so few bytes are taken. */
static bool read_name(struct cursor *in, char out[NAME_SIZE])
{
    size_t len = 0;
    for (struct cursor label; (label = cursor_vector(in, 1)).len > 0;) {
        if (len > 0)
            out[len++] = '.';
        if (label.len > LABEL_LIMIT || len + label.len >= NAME_SIZE)
            return false;
        for (size_t i = 0; i < label.len; i++) {
            if (!name_allows_character(label.data[i]))
                return false;
            out[len++] = (char)tolower(label.data[i]);
        }
    }
    out[len] = '\0';
    return !in->overrun;
}

static bool read_opening(const void *data, size_t len, struct opening *out)
{
    *out = (struct opening){ .rest = { .data = data, .len = len } };
    struct cursor *in = &out->rest;
    out->question.id = cursor_number(in, 2);
    out->flags = cursor_number(in, 2);
    uint32_t questions = cursor_number(in, 2);
    out->answers = cursor_number(in, 2);
    cursor_take(in, 4); /* the counts of the other two sections */
    if (questions != 1 || !read_name(in, out->question.name))
        return false;
    out->question.type = cursor_number(in, 2);
    return cursor_number(in, 2) == CLASS_INTERNET;
}

static struct opening reply_opening(const struct buffer *reply)
{
    struct opening opening;
    read_opening(reply->data, reply->len, &opening);
    return opening;
}

bool dns_parse_query(const void *data, size_t len, struct dns_question *out)
{
    struct opening query;
    if (!read_opening(data, len, &query) || query.flags & (FLAG_REPLY | FLAGS_OPCODE))
        return false;
    *out = query.question;
    if (cursor_number(&query.rest, 1) == 0 && cursor_number(&query.rest, 2) == TYPE_OPTIONS) {
        uint32_t offer = cursor_number(&query.rest, 2);
        out->datagram_limit = MIN(MAX(offer, PLAIN_DATAGRAM_LIMIT), DNS_DATAGRAM_LIMIT);
    }
    return true;
}

static void write_pair(struct buffer *out, uint16_t first, uint16_t second)
{
    uint16_t pair[] = { htons(first), htons(second) };
    buffer_append(out, pair, sizeof(pair));
}

static void write_message(struct buffer *out, const struct dns_question *question, uint16_t flags)
{
    bool extended = question->datagram_limit > 0;
    write_pair(out, question->id, flags | FLAG_RECURSION_DESIRED);
    write_pair(out, 1, 0);
    write_pair(out, 0, extended);
    for (const char *label = question->name; *label;) {
        uint8_t len = strcspn(label, ".");
        buffer_append(out, &len, 1);
        buffer_append(out, label, len);
        label += len + (label[len] == '.');
    }
    buffer_append(out, "", 1);
    write_pair(out, question->type, CLASS_INTERNET);
    if (extended) {
        static const uint8_t no_flags_or_options[6];
        buffer_append(out, "", 1);
        write_pair(out, TYPE_OPTIONS, question->datagram_limit);
        buffer_append(out, no_flags_or_options, sizeof(no_flags_or_options));
    }
}

void dns_write_query(struct buffer *out, const struct dns_question *question)
{
    write_message(out, question, 0);
}

void dns_write_failure(struct buffer *out, const struct dns_question *question,
                       enum dns_failure failure)
{
    write_message(out, question, FLAG_REPLY | FLAG_RECURSION_AVAILABLE | failure);
}

bool dns_is_reply(const struct buffer *reply, const struct dns_question *question)
{
    struct opening opening;
    return read_opening(reply->data, reply->len, &opening) && opening.flags & FLAG_REPLY &&
           opening.question.id == question->id && opening.question.type == question->type &&
           text_equal(opening.question.name, question->name);
}

bool dns_is_truncated(const struct buffer *reply)
{
    return reply_opening(reply).flags & FLAG_TRUNCATED;
}

bool dns_is_refusal(const struct buffer *reply)
{
    unsigned result = reply_opening(reply).flags & FLAGS_RESULT;
    return result != 0 && result != DNS_NO_SUCH_NAME;
}

void dns_readdress(struct buffer *reply, const void *query, const struct dns_question *question)
{
    memcpy(reply->data, query, sizeof(question->id));
    memcpy(reply->data + HEADER_SIZE, (const uint8_t *)query + HEADER_SIZE,
           strlen(question->name) + 1);
}

/* Pointers are stepped over and never followed, so they cannot loop. */
static void skip_name(struct cursor *in)
{
    uint32_t len;
    while ((len = cursor_number(in, 1)) > 0 && len < LABEL_POINTER)
        cursor_take(in, len);
    if (len > 0)
        cursor_take(in, 1);
}

size_t dns_addresses(const struct buffer *reply, uint32_t *out, size_t limit)
{
    struct opening opening = reply_opening(reply);
    struct cursor *in = &opening.rest;
    size_t count = 0;
    for (unsigned i = 0; i < opening.answers && count < limit && !in->overrun; i++) {
        skip_name(in);
        uint32_t type = cursor_number(in, 2);
        cursor_take(in, 6); /* the class and the time to live */
        struct cursor value = cursor_vector(in, 2);
        if (type == DNS_TYPE_A && value.len == sizeof(*out))
            out[count++] = cursor_number(&value, sizeof(*out));
    }
    return count;
}
