/*
 * Requests to other people's servers, such as registries and S3, through libcurl. Connections are
 * kept between requests, and the usual proxy and CA variables apply. Safe from any thread.
 *
 * Unless a request says otherwise, its URL is taken for a client's: it may connect only to the
 * internet and to what `server.allow_private` lists. That is judged on the address really used.
 */
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "base/text.h"
#include "http/reach.h"

struct fetch_reply {
    long status;
    struct strings headers; /* each "Name: value" */
    struct buffer body;     /* unless the sink took it */
    bool is_private;        /* it cannot have come from the internet */
};

struct fetch_request {
    const char *method; /* NULL for GET */
    const char *url;    /* http or https. A redirect is a reply like any other */
    const struct strings *headers;
    const void *body;
    size_t body_len;

    enum reach reach;      /* REACH_EVERYWHERE for a URL that the operator chose */
    const char *reachable; /* or NULL: more hosts that it may connect to, as reach.h lists them */

    /* Takes the body of a 2xx reply as it comes, in place of reply->body. */
    int (*sink)(void *context, const struct fetch_reply *reply, const void *data, size_t len,
                struct error *err);
    void *context;
    size_t body_limit; /* of a 2xx reply->body; past it is ERROR_TOO_LARGE. Others are cut short */
    int64_t deadline;  /* a transfer that stalls for half a minute fails sooner */
    const atomic_bool *cancelled; /* or NULL; once it is set, the transfer ends within a second */
};

/*
 * One attempt. Any status is a success; no whole reply is ERROR_DISCONNECTED or ERROR_TIMEOUT,
 * with a message that names the host and not the URL, which may hold a signature. An address that
 * it may not connect to is ERROR_FORBIDDEN, and is sent nothing.
 */
int fetch(const struct fetch_request *request, struct fetch_reply *reply, struct error *err);

/* Refuses at once a URL that fetch() always would. It looks up no name, so it judges none. */
int fetch_check_url(const char *url, enum reach reach, struct error *err);

/* A new string, which is empty if the URL is malformed. */
char *fetch_host_of(const char *url);

/* The duration that a reply's Retry-After asks for, or 0. */
int64_t fetch_pause_asked(const struct fetch_reply *reply);

/* The first value of a header, or NULL. */
const char *fetch_header(const struct fetch_reply *reply, const char *name);

/* Leaves it empty. */
void fetch_reply_free(struct fetch_reply *reply);

#define AUTO_FETCHED __attribute__((cleanup(fetch_reply_free)))

/*
 * Whether to try again after an attempt, counted from 0, that gave this result and reply: after a
 * broken connection, 408, 429 or 5xx, while attempts and time remain. If so, it has already waited,
 * for as long as Retry-After asks or else twice as long as the last time.
 */
bool fetch_should_retry(int result, const struct fetch_reply *reply, const struct error *err,
                        unsigned attempt, int64_t deadline);

/* For a process that is stopping: every transfer fails within a second, and none is tried again. */
void fetch_halt(void);
