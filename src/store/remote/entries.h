/*
 * Entries: the names in the remote. Each has a record that the store does not read, and may name
 * a manifest: a snapshot's parts, the descriptions of its layers, and an attachment.
 */
#pragma once

#include "store/remote/packed.h"
#include "store/root.h"

#define ENTRY_LIMIT (16 * MiB)

/* Gives the entry as a new object, after following a link. */
json_t *entry_get(struct remote_store *remote, const char *key, struct error *err);

/*
 * Publishes a snapshot, or with NULL none, and then an entry. The order is
 * store_remote_publish()'s, as JSON. A version that is a number is a time: an entry with a later
 * one is left as it is, and that is no error.
 */
int entry_publish(const struct upload *upload, struct roots *snapshots, const json_t *order,
                  const struct buffer *attachment, struct error *err);

/* Removes an entry that this node wrote, or that has this version, which may be NULL. */
int entry_withdraw(const struct upload *upload, const char *key, const char *version,
                   struct error *err);

/* Makes a snapshot of an entry, and gives its name. Fetches none of its data. */
int entry_adopt(const struct upload *upload, struct roots *snapshots, const char *key,
                const json_t *entry, char snapshot[ID_SIZE], struct buffer *attachment,
                struct error *err);

/* A manifest's stacks: for each role, its "size" and the descriptions of its "layers". */
json_t *manifest_get_stacks(struct remote_store *remote, const struct object_key *key,
                            struct error *err);

/* Those of a snapshot; NULL if it has a layer that is not published. */
json_t *stacks_of(struct root *snapshot, struct error *err);

/* Where the trace of a snapshot with these stacks lies. */
struct object_key trace_key(const json_t *stacks);
