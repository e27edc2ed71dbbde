/* What the files that record share. */
#pragma once

#include "base/map.h"
#include "base/thread.h"
#include "service/internal.h"
#include "service/recorder.h"

#define AUDIT_IS_OFF "this server keeps no audit trail: audit.enabled is false"

struct recorder {
    struct audit *audit;
    struct fleet *fleet;
    struct templates *templates;

    pthread_mutex_t lock; /* all below */
    pthread_cond_t changed;
    struct map changing; /* the sandboxes whose turn is being changed */
};

/* Fails with ERROR_CONFLICT if the trail is off. */
int service_require_audit(const struct service *service, struct error *err);

/*
 * A new array for redact(): the sandbox's variables, and those of the command that a record began.
 * That record, as a new object, is left in *start unless the trail lacks it.
 */
json_t *recorder_variables(struct audit *audit, struct sandbox *sandbox, uint64_t command,
                           json_t **start);
