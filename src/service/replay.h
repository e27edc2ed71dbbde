/* Repeats what a sandbox's records say was done to it, in a new one, as the caller. */
#pragma once

#include "service/service.h"

struct replay_request {
    const char *id;    /* of a sandbox that lives or has ended */
    const char *until; /* the last turn to repeat, or NULL for all */
    int64_t timeout;   /* that the new sandbox is left with */

    /* Is lent the record of each action that has been begun again. */
    void (*tell)(void *context, const json_t *record);
    void *context;
};

/*
 * Stops at the first result that differs, and gives a new object: "sandboxID", "actions" and
 * "difference", which may be null. What cannot be repeated is ERROR_CONFLICT. A failure leaves no
 * sandbox, and so does a caller that hangs up.
 */
json_t *service_replay(struct service *service, const struct caller *caller,
                       const struct replay_request *request, struct error *err);
