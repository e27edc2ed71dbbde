/*
 * What follows from approvals and from refused connections, with or without a request: deadlines
 * that stand still, webhooks, records, and the approvals that guests cause.
 */
#pragma once

#include "catalog/approvals.h"
#include "sandbox/events.h"
#include "service/service.h"

/* For fleet_observe(), with the approvals as its context. */
void warden_observe(void *approvals, const struct sandbox_event *event);

/* Before the first request. warden_stop() is due after the last, also if this has failed. */
int warden_start(struct service *service, struct error *err);
void warden_stop(struct service *service);

/* The snapshot by which an approved action can be undone. */
int warden_take_snapshot(struct service *service, struct sandbox *sandbox,
                         char out[APPROVAL_SNAPSHOT_SIZE], struct error *err);
