/*
 * The server's way to the remote, which is through the store. The remote is a set of entries under
 * keys such as "templates/NAME/@TAG". Each is a JSON object with
 *
 *   record     what its publisher gave, which the store does not read
 *   version    likewise, a string
 *   snapshot   the name of its snapshot, if it has one
 *   node       the id of the node that published it
 *
 * A remote that is out of reach is ERROR_DISCONNECTED. Every call is safe from any thread.
 */
#pragma once

#include "store/client.h"

struct remote_order {
    const char *key;
    const char *alias; /* a second key for it, or NULL */
    const char *version;
    json_t *record;
    const char *snapshot;            /* or NULL */
    const struct buffer *attachment; /* travels with the snapshot; or NULL */
    const char
        *local; /* a snapshot whose layers keep their own files, outside the cache; or NULL */
};

/* Checks that the remote answers, and is the one that this data folder has used, if any. */
int store_remote_join(struct store *store, char node[ID_SIZE], int64_t deadline, struct error *err);

/* Returns once the entry and all that it needs are in the remote. */
int store_remote_publish(struct store *store, const struct remote_order *order, struct error *err);

/* Removes an entry if this node published it, or if it has this version, which may be NULL. */
int store_remote_withdraw(struct store *store, const char *key, const char *version,
                          struct error *err);

/* Gives a new entry, by its key or its alias. */
json_t *store_remote_get(struct store *store, const char *key, struct error *err);

/* Gives a new object: for each key under a folder, a string that changes when its entry does. */
json_t *store_remote_list(struct store *store, const char *folder, struct error *err);

/* Makes a snapshot of an entry that has one, and gives its name. The attachment may be NULL. */
int store_remote_adopt(struct store *store, const char *key, json_t *entry, char snapshot[ID_SIZE],
                       struct buffer *attachment, struct error *err);

/* Has the blocks that a snapshot's first start read fetched, or else has this start recorded. */
void store_remote_expect_start(struct store *store, const char *snapshot);

/* Gives a new object: the bytes of "cacheUsed", of "cacheSize", and "fetched" by this store. */
json_t *store_cache_status(struct store *store, int64_t patience, struct error *err);

/* Makes these calls fail from now on, also those in progress. */
void store_remote_halt(struct store *store);
