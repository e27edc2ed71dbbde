/*
 * Keeps the remote's entries (see store/remote/client.h) in step with what this node has.
 *
 * Each folder of keys has an owner, who is asked in the background to bring a key up to date, and
 * asked again until that works. A ledger in the catalog says what this node has put under each key
 * or taken from it, so that neither publishing nor withdrawing is lost to a restart or an outage.
 * Safe from any thread.
 */
#pragma once

#include "catalog/catalog.h"
#include "sandbox/snapshot.h"
#include "store/remote/client.h"

struct publisher;

/* It calls publisher_put() or publisher_withdraw(), and has the key's claim meanwhile. */
typedef int publisher_fn(void *context, const char *key, struct error *err);

/* A remote that is out of reach is only logged; one that refuses this node is an error. */
struct publisher *publisher_open(struct catalog *catalog, struct store *store,
                                 struct snapshots *snapshots, struct error *err);

/* Before it starts. */
void publisher_set_owner(struct publisher *publisher, const char *folder, publisher_fn *update,
                         void *context);

/* The layers of `local` never leave this node's disk, so that it can start with no remote. */
int publisher_start(struct publisher *publisher, const struct snapshot *local, struct error *err);

/* These three take NULL, which is what a node with no remote has. */
void publisher_stop(struct publisher *publisher);
void publisher_close(struct publisher *publisher);
/* Has the key's owner called soon, or after the start. */
void publisher_touch(struct publisher *publisher, const char *key);

/* For a key that has been touched, and that another node may be waiting for. */
void publisher_hurry(struct publisher *publisher, const char *key);

/* Whether it has been touched since it was last brought up to date. */
bool publisher_is_behind(struct publisher *publisher, const char *key);

/* Has a start of this snapshot prefetched, or recorded. Takes NULL too. */
void publisher_expect_start(struct publisher *publisher, const struct snapshot *snapshot);

struct store *publisher_store(struct publisher *publisher);

/* A new object: "nodeID", "pending" and, if the last try failed, "error". */
json_t *publisher_report(struct publisher *publisher);

/* Its "pending" alone, for which the remote is not asked. */
size_t publisher_pending(struct publisher *publisher);

/* One thread at a time works on a key. The key is borrowed until it is released. */
int publisher_claim(struct publisher *publisher, const char *key, struct error *err);
void publisher_release(struct publisher *publisher, const char *key);

/* Whether the ledger has the key at all, and whether it has this version there. */
bool publisher_knows(struct publisher *publisher, const char *key);
bool publisher_has(struct publisher *publisher, const char *key, const char *version);

/* Adds the ledger's keys under a folder. */
void publisher_keys(struct publisher *publisher, const char *folder, struct strings *out);

/* Writes into the ledger that the remote has this version; or with NULL, strikes the key out. */
int publisher_note(struct publisher *publisher, const char *key, const char *version,
                   struct error *err);

/* Does nothing if the ledger has that version. */
int publisher_put(struct publisher *publisher, struct remote_order order, struct error *err);

/* Removes what the ledger has; but what another node published, only if the key is shared. */
int publisher_withdraw(struct publisher *publisher, const char *key, bool shared,
                       struct error *err);

/* Gives a hold on an entry's snapshot. The attachment may be NULL. */
struct snapshot *publisher_adopt(struct publisher *publisher, const char *key, json_t *entry,
                                 struct buffer *attachment, struct error *err);

/* Writes a version that stands for a record. */
void publisher_version_of(const json_t *record, char out[VERSION_SIZE]);
