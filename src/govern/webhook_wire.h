/* What a webhook's receiver sees: the names of events, their payloads, and the signed request. */
#pragma once

#include "govern/webhooks.h"
#include "http/fetch.h"

bool webhook_record_takes(const struct webhook_record *record, enum webhook_event event);

/* What follows the fields that all payloads share. Each gives a new object. */
json_t *webhook_fields_of_sandbox(enum webhook_event event, const struct sandbox_record *sandbox);
json_t *webhook_fields_of_data(json_t *data);

/* An event that happens now, addressed to nobody yet. Takes the reference to fields. */
struct delivery_record webhook_compose(const char *tenant, enum webhook_event event,
                                       json_t *fields);

/* One attempt. Anything but 2xx is a failure, after which the reply's status may be 0. */
int webhook_post(const struct webhook_record *record, const struct delivery_record *delivery,
                 const atomic_bool *cancelled, struct fetch_reply *reply, struct error *err);
