/*
 * Whole requests to servers that the operator chose, on connections that are kept between them.
 * Unlike fetch.h it never takes a proxy. Safe from any thread.
 */
#pragma once

#include "http/client.h"

#define HTTP_ANSWER_LIMIT (64 * MiB)

struct http_pool;
struct tls_client;

/* tls is borrowed, and may be NULL for the system's authorities. */
struct http_pool *http_pool_new(struct tls_client *tls);

/* From now on every call fails, also those that wait for an answer. */
void http_pool_halt(struct http_pool *pool);
void http_pool_free(struct http_pool *pool);

struct http_question {
    const char *url; /* the server's, as http_client_new() takes it */
    const char *method;
    const char *target;
    const struct strings *headers; /* or NULL */
    const struct buffer *body;     /* or NULL */
    int64_t deadline;
};

/* Zeroed is empty. */
struct http_answer {
    int status;
    struct strings names; /* of its headers */
    struct strings values;
    struct buffer body;
    bool was_asked; /* after a failure: the server may have had the request */
};

/* One attempt. Any status is a success. Empties the answer first. */
int http_pool_ask(struct http_pool *pool, const struct http_question *question,
                  struct http_answer *answer, struct error *err);

/* The first value under a name in any letter case, or NULL. */
const char *http_answer_header(const struct http_answer *answer, const char *name);

void http_answer_free(struct http_answer *answer);

#define AUTO_ANSWER __attribute__((cleanup(http_answer_free)))
