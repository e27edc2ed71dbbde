/*
 * An agent's turns, as its client marks them. A sandbox stays in a turn until a request names
 * another. With metadata ramet.checkpoint=turn, a turn does not end until it has a snapshot.
 */
#pragma once

#include "catalog/records.h"
#include "service/service.h"

struct deed;
struct recorder;
struct sandbox;
struct snapshot;

/* Ends the sandbox's turn, and gives a new object: that record. In none, it is ERROR_CONFLICT. */
json_t *service_end_turn(struct service *service, const struct caller *caller, const char *id,
                         struct error *err);

/* For the actions in this folder. */

int turns_check_metadata(const struct service *service, const json_t *metadata, struct error *err);
bool turns_have_snapshots(const json_t *metadata);

/* Checks what the request has marked, and if that is a new turn, ends the last and begins it. */
int turns_enter(const struct deed *deed, struct error *err);

/* For a sandbox that is about to end. A failure is recorded, and holds nothing up. */
void turns_close(struct recorder *recorder, const struct principal *who, struct sandbox *sandbox);

/* Keeps a capture of a sandbox as an automatic snapshot, and gives its snapshotID, a new string. */
int turns_keep(struct recorder *recorder, const struct sandbox_record *source,
               struct snapshot *snapshot, json_t **id, struct error *err);
