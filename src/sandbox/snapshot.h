/*
 * Holds on the store's snapshots. Sandboxes, templates and restores in progress share a snapshot;
 * when the last of them lets go, it is deleted.
 */
#pragma once

#include "catalog/records.h"
#include "store/client.h"

struct snapshots;

struct snapshot {
    char id[ID_SIZE];
    bool damaged; /* it can only be deleted; any use says why */
    struct snapshots *all;
    size_t holds;       /* these three are under the lock of all */
    struct shape shape; /* zeroed until snapshot_shape() has read it */
    enum tier tier;     /* likewise */
};

struct snapshot_contents {
    struct snapshot_parts parts;
    struct shape shape;
    enum tier tier;
    json_t *needs; /* of the runtime; NULL for a disk alone, which the default runtime boots */
};

static inline bool snapshot_has_memory(const struct snapshot_contents *contents)
{
    return contents->parts.devices.len > 0;
}

/* Holds all that the store has, until snapshots_sweep(), so that their owners can find them. */
struct snapshots *snapshots_open(struct store *store, struct error *err);
void snapshots_sweep(struct snapshots *all);

/* From now on letting go deletes nothing: the holders are closing, not ending. */
void snapshots_keep_all(struct snapshots *all);
void snapshots_close(struct snapshots *all);
size_t snapshots_count(struct snapshots *snapshots);

/* A hold on a snapshot that is held already, or NULL. Only the second finds a damaged one. */
struct snapshot *snapshot_find(struct snapshots *all, const char *id);
struct snapshot *snapshot_find_any(struct snapshots *all, const char *id);

/* The first hold on a snapshot that the store has just made. */
struct snapshot *snapshot_adopt(struct snapshots *all, const char *id);

/* Makes a snapshot that has no memory from image files. */
struct snapshot *snapshot_import(struct snapshots *all, const char *disk_image,
                                 const char *tools_image, const struct shape *shape,
                                 struct error *err);

/* Makes one of this shape from one snapshot's disk and another's tools; see store_derive(). */
struct snapshot *snapshot_derive(struct snapshots *all, const struct snapshot *disk_of,
                                 const struct snapshot *tools_of, const struct shape *shape,
                                 struct error *err);

/* Makes one that differs from another only in its satchel. With NULL, it has nothing else. */
struct snapshot *snapshot_amend(struct snapshots *all, const struct snapshot *original,
                                const struct shape *shape, const struct buffer *satchel,
                                struct error *err);

/* Makes one that holds nothing, and boots the root that a runtime's find_root() has described. */
struct snapshot *snapshot_of_root(struct snapshots *all, json_t *needs, const struct shape *shape,
                                  struct error *err);

/* Both take NULL. */
struct snapshot *snapshot_hold(struct snapshot *snapshot);
void snapshot_release(struct snapshot *snapshot);

static inline void snapshot_release_scoped(struct snapshot **snapshot)
{
    snapshot_release(*snapshot);
}

#define AUTO_SNAPSHOT __attribute__((cleanup(snapshot_release_scoped)))

/*
 * Takes a snapshot's id for each hold that the caller could give up; empty ones are skipped. Sets
 * the flag of each that something else holds, runs or is built on.
 */
int snapshots_find_used(struct snapshots *all, const struct strings *ids, bool *used,
                        struct error *err);

/* Appends a manifest's machine part. */
void snapshot_describe_machine(struct buffer *out, const struct shape *shape, json_t *needs);

int snapshot_read(const struct snapshot *snapshot, struct snapshot_contents *out,
                  struct error *err);
void snapshot_contents_free(struct snapshot_contents *contents);

#define AUTO_CONTENTS __attribute__((cleanup(snapshot_contents_free)))

/* It asks the store only the first time. */
int snapshot_shape(struct snapshot *snapshot, struct shape *out, struct error *err);

/* After snapshot_shape(). */
enum tier snapshot_tier(struct snapshot *snapshot);
