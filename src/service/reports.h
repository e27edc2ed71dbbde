/* The control plane's read-only reports. None of them wakes a sandbox. */
#pragma once

#include "sandbox/diagnosis.h"
#include "sandbox/history.h"
#include "sandbox/idle.h"
#include "service/service.h"

/* What keeps a sandbox awake, for someone who has been given its record. */
struct vigil service_vigil(struct service *service, const struct sandbox_record *record);

/* The record of a sandbox, live or lately ended, and what keeps it awake. */
int service_inspect(struct service *service, const struct caller *caller, const char *id,
                    struct sandbox_record *record, struct vigil *vigil, struct error *err);

/* Fills samples with struct history_sample, the oldest first. */
int service_metrics(struct service *service, const struct caller *caller, const char *id,
                    struct buffer *samples, struct error *err);

/* Fills events with struct history_event, the oldest first. Finds an ended sandbox too. */
int service_log(struct service *service, const struct caller *caller, const char *id,
                struct sandbox_record *record, struct buffer *events, struct error *err);

/* All the tags of one named template. */
struct template_summary {
    struct template_record newest; /* its tag that moved last, without the variables */
    struct shape shape;            /* of that tag; zeroed if its snapshot is damaged */
    int64_t created_at;
    size_t tag_count;
    size_t sandbox_count; /* of those that are live */
    int64_t last_started_at;
};

/* Fills summaries with struct template_summary, in the order of their names. */
int service_list_templates(struct service *service, const struct caller *caller,
                           struct buffer *summaries, struct error *err);

/* Of a sandbox that is live or has lately ended. */
int service_diagnose(struct service *service, const struct caller *caller, const char *id,
                     struct diagnosis *out, struct error *err);
