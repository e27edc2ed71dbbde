/* The folder of manifests, which are the only roots of layers. Safe from any thread. */
#pragma once

#include "store/manifest.h"
#include "store/stack.h"

struct snapshots;
struct snapshot;

/* Loads DIR/store: removes torn manifests, holds the others' layers and sweeps the rest. */
struct snapshots *snapshots_open(const char *data_dir, struct error *err);

/* Removes nothing. No snapshot may be held. */
void snapshots_close(struct snapshots *snapshots);

struct layers *snapshots_layers(struct snapshots *snapshots);

/* The names of those that are not known to be damaged. */
void snapshots_list(struct snapshots *snapshots, struct strings *out);

/* The snapshot takes its own holds on the layers. A name in use is ERROR_EXISTS. */
int snapshot_create(struct snapshots *snapshots, const char *name,
                    const struct chain chains[ROLE_COUNT], const struct snapshot_parts *parts,
                    struct error *err);

/* Its layers go once nobody holds it. A missing snapshot is fine. */
int snapshot_delete(struct snapshots *snapshots, const char *name, struct error *err);

/* Holds a snapshot, which then outlasts its deletion. ERROR_NOT_FOUND if it is absent. */
struct snapshot *snapshot_get(struct snapshots *snapshots, const char *name, struct error *err);

/* Releases *snapshot, if there is one, and leaves NULL. */
void snapshot_release(struct snapshot **snapshot);

#define AUTO_RELEASE_SNAPSHOT __attribute__((cleanup(snapshot_release)))

int snapshot_read_parts(struct snapshot *snapshot, struct snapshot_parts *out, struct error *err);
int snapshot_flush(struct snapshot *snapshot, struct error *err);

/* One stack for all its users at a time: the first builds it, and the last to close it frees it. */
struct stack *snapshot_open_stack(struct snapshot *snapshot, enum role role, struct error *err);
void snapshot_close_stack(struct snapshot *snapshot, enum role role);
