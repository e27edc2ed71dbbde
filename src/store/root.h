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

/* The names of those that are not known to be damaged. */
void roots_list(struct roots *snapshots, struct strings *out);

/* The snapshot takes its own holds on the layers. A name in use is ERROR_EXISTS. */
int root_create(struct roots *snapshots, const char *name, const struct chain chains[ROLE_COUNT],
                const struct snapshot_parts *parts, struct error *err);

/* Its layers go once nobody holds it. A missing snapshot is fine. */
int root_delete(struct roots *snapshots, const char *name, struct error *err);

/* Holds a snapshot, which then outlasts its deletion. ERROR_NOT_FOUND if it is absent. */
struct root *root_get(struct roots *snapshots, const char *name, struct error *err);

/* Releases *held, if there is one, and leaves NULL. */
void root_release(struct root **held);

#define AUTO_ROOT __attribute__((cleanup(root_release)))

const struct chain *root_chain(const struct root *snapshot, enum role role);
int root_read_parts(struct root *snapshot, struct snapshot_parts *out, struct error *err);
int root_flush(struct root *snapshot, struct error *err);

/* One stack for all its users at a time: the first builds it, and the last to close it frees it. */
struct stack *root_open_stack(struct root *snapshot, enum role role, struct error *err);
void root_close_stack(struct root *snapshot, enum role role);
size_t root_stack_users(struct root *snapshot, enum role role);
