/* DNS messages (RFC 1035), as pure functions. */
#pragma once

#include "base/buffer.h"
#include "net/address.h"

#define DNS_PORT 53
#define DNS_DATAGRAM_LIMIT 1232 /* fits any path without fragments */
#define DNS_TYPE_A 1

enum dns_failure {
    DNS_SERVER_FAILURE = 2,
    DNS_NO_SUCH_NAME = 3,
};

struct dns_question {
    uint16_t id;
    uint16_t type;
    uint16_t datagram_limit; /* what the asker offers by EDNS, or 0 */
    char name[NAME_SIZE];    /* lowercase, with no final dot; empty for the root */
};

/* Accepts a standard query with one question, of the Internet class. */
bool dns_parse_query(const void *data, size_t len, struct dns_question *out);

/* Appends a query that holds the question and nothing else. */
void dns_write_query(struct buffer *out, const struct dns_question *question);
void dns_write_failure(struct buffer *out, const struct dns_question *question,
                       enum dns_failure failure);

/* Whether this is a reply with the question's id, name and type. The rest take only such. */
bool dns_is_reply(const struct buffer *reply, const struct dns_question *question);
bool dns_is_truncated(const struct buffer *reply);

/* Whether the server could not or would not answer, so that another is worth asking. */
bool dns_is_refusal(const struct buffer *reply);

/* Gives the reply the id and the letter case of a query that asked the same. */
void dns_readdress(struct buffer *reply, const void *query, const struct dns_question *question);

/* Fills out with up to limit addresses from the answer, and returns how many. */
size_t dns_addresses(const struct buffer *reply, uint32_t *out, size_t limit);
