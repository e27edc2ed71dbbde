/*
 * The folder of manifests. A root is a snapshot as the store holds it: what keeps its layers alive.
 * Every call is safe from any thread.
 */
#pragma once

#include "store/manifest.h"
#include "store/stack.h"

struct roots;
struct root;

/* Loads DIR/store: removes torn manifests, holds the others' layers and sweeps the rest. */
struct roots *roots_open(const char *data_dir, struct error *err);

/* Removes nothing. No snapshot may be held. */
void roots_close(struct roots *snapshots);

struct layers *roots_layers(struct roots *snapshots);

/* The names of those whose manifests could be read at the start, or of the others. */
void roots_list(struct roots *snapshots, bool damaged, struct strings *out);

/* The snapshot takes its own holds on the layers. A name in use is ERROR_EXISTS. by may be NULL. */
int root_create(struct roots *snapshots, const char *name, const struct chain chains[ROLE_COUNT],
                const struct authorship *by, const struct snapshot_parts *parts, struct error *err);

/* Its layers go once nobody holds it. A missing snapshot is fine. */
int root_delete(struct roots *snapshots, const char *name, struct error *err);

/* Holds a snapshot, which then outlasts its deletion. ERROR_NOT_FOUND if it is absent. */
struct root *root_get(struct roots *snapshots, const char *name, struct error *err);

/* Releases *held, if there is one, and leaves NULL. */
void root_release(struct root **held);

#define AUTO_ROOT __attribute__((cleanup(root_release)))

const struct authorship *root_authorship(const struct root *snapshot);

/* Settles the snapshot: from the first call on its chains never change, so they need no copy. */
const struct chain *root_chain(struct root *snapshot, enum role role);
bool root_is_settled(struct root *snapshot);
struct chain root_copy_chain(struct root *snapshot, enum role role);

/*
 * Rewrites the manifest, which stays as durable as it was. Gives 1 if it has, and 0 if the snapshot
 * is settled or deleted, or the splice does not fit. A stack that is open keeps the old layers.
 */
int root_splice(struct root *snapshot, enum role role, const struct splice *splice,
                struct error *err);

int root_read_parts(struct root *snapshot, struct snapshot_parts *out, struct error *err);
int root_flush(struct root *snapshot, struct error *err);

/* One stack for all its users at a time: the first builds it, and the last to close it frees it. */
struct stack *root_open_stack(struct root *snapshot, enum role role, struct error *err);
void root_close_stack(struct root *snapshot, enum role role);
size_t root_stack_users(struct root *snapshot, enum role role);
