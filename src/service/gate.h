/* Whether a tenant's policy lets an action happen. */
#pragma once

#include "catalog/approvals.h"
#include "govern/action.h"

struct principal;
struct sandbox;
struct service;

struct gate_request {
    enum action_kind kind;
    const struct principal *who;
    struct sandbox *sandbox; /* NULL for a create */

    /*
     * What the globs are matched against: action_command_subject(), gate_path(), gate_template(),
     * or a cell's code.
     */
    const char *subject;

    /* All that an identical retry must repeat, or NULL. Only its "user" and "cwd" are ever shown.
     */
    const json_t *input;
    int client_fd;    /* a wait for an approval ends when its peer hangs up; -1 for none */
    int64_t patience; /* or after this long, if the client has said when it gives up; else 0 */

    const char *destination; /* of a move, from gate_path(); else NULL */
    const json_t *variables; /* for redact(), if the subject may hold their values; else NULL */
    bool whole_tree;         /* a remove, or a listing or watch that goes below the first level */
};

/* Filled on a denial too. What does not apply is empty or 0. */
struct gate_verdict {
    char approval_id[ID_SIZE];
    char snapshot[APPROVAL_SNAPSHOT_SIZE]; /* the `snapshotID`, tag and all, of the state before */
    int rule;                              /* its number, from 1 */
};

/*
 * Gives 0 if the action may run, after waiting for an approval if need be. A denial is
 * ERROR_FORBIDDEN, with the reason. Call it with no visit, so that the sandbox can sleep meanwhile.
 */
int gate_pass(struct service *service, const struct gate_request *request, struct gate_verdict *out,
              struct error *err);

/* A new string: the path as the guest will resolve it for that user, who is NULL for the default.
 */
char *gate_path(struct service *service, struct sandbox *sandbox, const char *user,
                const char *path);

/* A new string: the name of the template or image that a create with these arguments asks for. */
char *gate_template(struct service *service, const struct principal *who, const char *template,
                    const json_t *metadata);
