/* The control plane of AWS Lambda MicroVMs: signed, paced and retried. Safe from any thread. */
#pragma once

#include <stdatomic.h>

#include "base/json.h"
#include "store/remote/sigv4.h"

/* Its strings are borrowed. */
struct lambda_account {
    const char *endpoint; /* NULL for Amazon's in the region */
    struct sigv4_signer signer;
};

/* The kinds of call, each of which has its own rate. */
enum lambda_pace {
    LAMBDA_RUN,
    LAMBDA_GET,
    LAMBDA_SUSPEND,
    LAMBDA_RESUME,
    LAMBDA_TERMINATE,
    LAMBDA_TOKEN,
    LAMBDA_IMAGE,
    LAMBDA_PACE_COUNT,
};

/* It may be sent more than once, so one that makes something must have a "clientToken". */
struct lambda_call {
    enum lambda_pace pace;
    const char *method;
    const char *collection; /* such as "microvms" */
    const char *id;         /* these four may be NULL */
    const char *action;
    const char *query; /* escaped, and sorted by name */
    const json_t *body;
    int64_t deadline;
    const atomic_bool *cancelled; /* or NULL */
    bool *in_doubt; /* or NULL; set if an attempt may have taken effect with no answer to say so */
};

struct lambda_api;

/* Sends nothing yet. */
struct lambda_api *lambda_api_open(const struct lambda_account *account, struct error *err);
void lambda_api_close(struct lambda_api *api);

/*
 * Gives the reply, a new object. Only AWS's own word that there is no such thing is
 * ERROR_NOT_FOUND. Its quotas are ERROR_EXHAUSTED, and no answer in time is ERROR_UNAVAILABLE.
 */
json_t *lambda_api_call(struct lambda_api *api, const struct lambda_call *call, struct error *err);

/* A new string: the ARN of one of AWS's own resources in the region. */
char *lambda_api_name(const struct lambda_api *api, const char *resource);
