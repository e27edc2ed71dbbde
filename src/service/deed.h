/*
 * The way of every action on a sandbox: who asks, in which turn, may they, record it. Only then is
 * it done, and if there is more to say, a second record gives its result.
 */
#pragma once

#include "govern/audit.h"
#include "service/gate.h"
#include "service/service.h"

/* Starts zeroed, and is ended even after a failure. */
struct deed {
    struct service *service;
    struct principal who;
    struct sandbox *sandbox;  /* a hold; NULL for a create */
    char tenant[TENANT_SIZE]; /* of what it acts on, if that is no sandbox */
    struct asked_mark asked;
    int client_fd;

    const char *action;
    struct audit_mark mark;
    struct gate_verdict verdict;
    uint64_t record; /* its number; 0 if it has none */
    bool concluded;
};

void deed_end(struct deed *deed);

#define AUTO_DEED __attribute__((cleanup(deed_end)))

/* Checks that the caller may act, and finds the sandbox unless the id is NULL. */
int deed_for_caller(struct deed *deed, struct service *service, const struct caller *caller,
                    const char *id, struct error *err);

/* Checks the visitor's token, and finds the sandbox. Wakes nothing. */
int deed_for_visitor(struct deed *deed, struct service *service, const struct visitor *visitor,
                     struct error *err);

/* RAMET_TURN and RAMET_ROLE among an action's own variables outrank its request's headers. */
void deed_take_mark(struct deed *deed, const json_t *envs);

struct intent {
    const char *action;
    json_t *input;               /* as in struct audit_entry; the reference is taken */
    const struct buffer *secret; /* likewise, but borrowed */
    struct gate_request gate; /* with no subject, policy has no say; the deed fills in who asks */
    bool quiet;               /* nothing is recorded now, unless policy denies or asks */
    bool unrefusable;
};

/* Moves to the turn that was asked for, asks policy, and records. After a failure, do nothing. */
int deed_begin(struct deed *deed, struct intent intent, struct error *err);

/*
 * All of the above for an action on a template or an image, which policy has no say in. Copies the
 * record of the tenant, as service_choose_tenant() does. Takes the reference to the intent's input.
 */
struct tenant_record;
int deed_begin_on_template(struct deed *deed, struct service *service, const struct caller *caller,
                           struct intent intent, struct tenant_record *out, struct error *err);

/* A new object: the input of such an action. tags may be NULL. */
json_t *deed_describe_name(const char *verb, const char *name, const json_t *tags);

/* Wakes the sandbox, for the visitor's user and connection. */
int deed_visit(struct deed *deed, const struct visitor *visitor, struct visit *out,
               struct error *err);

/* The same, for what a sandbox of the cascade can do in less than a microVM. */
int deed_visit_at(struct deed *deed, const struct visitor *visitor, enum tier tier,
                  struct visit *out, struct error *err);

/* Records its result, once, if it has a record. Takes the reference to result, which may be NULL.
 */
void deed_conclude(struct deed *deed, const char *outcome, json_t *result,
                   const struct buffer *secret);

/* The same with output, as in struct audit_entry, which is borrowed. */
void deed_conclude_with_output(struct deed *deed, const char *outcome, json_t *result,
                               const json_t *output, const struct buffer *secret);

/* Gives the result back, and if that is negative, concludes the deed as failed. */
int deed_check(struct deed *deed, int result, const struct error *err);

/* A new object: what a record says of the deed's verdict. */
json_t *deed_describe_verdict(const struct deed *deed);

/* The one name for a result's action: that of its cause, and ".end". Returns out. */
const char *deed_result_name(const char *action, char out[AUDIT_ACTION_SIZE]);
