/*
 * The sandboxes of the template `cascade`: those whose sandbox_tier() is not TIER_NONE. Their
 * contexts live on the host, and each cell runs in the lowest tier that gives the right answer.
 * The calls are those of sandbox/kernels.h, but start a machine only if they must. Safe from any
 * thread.
 */
#pragma once

#include "cascade/wasm.h"
#include "sandbox/cell.h"
#include "sandbox/sandbox.h"

#define CASCADE_TEMPLATE "cascade"

struct cascade;
struct tenants;

/* All of it is borrowed. */
struct cascade_config {
    struct fleet *fleet;
    struct tenants *tenants;
    struct wasm_config wasm;
    /* Gives a hold on the interpreter's snapshot for a tier; ERROR_UNSUPPORTED if there is none. */
    struct snapshot *(*find_machine)(void *context, enum tier tier, struct error *err);
    void *context;
};

/* Before fleet_start(). It starts nothing. */
struct cascade *cascade_open(const struct cascade_config *config, struct error *err);

/* After fleet_halt(), with no call under way. Takes NULL. */
void cascade_close(struct cascade *cascade);

/* Refuses a `ramet.tier` that names no tier. */
int cascade_check_metadata(const json_t *metadata, struct error *err);

/* client_fd is as in struct visit. The report is filled in after a failure too. */
int cascade_run(struct cascade *cascade, struct sandbox *sandbox, const struct cell *cell,
                int client_fd, struct cell_sink sink, struct cell_report *report,
                struct error *err);

int cascade_create_context(struct cascade *cascade, struct sandbox *sandbox,
                           const struct cell_context *context, struct error *err);
int cascade_list_contexts(struct cascade *cascade, struct sandbox *sandbox,
                          struct context_receiver receiver, struct error *err);
int cascade_restart_context(struct cascade *cascade, struct sandbox *sandbox, const char *id,
                            struct error *err);
int cascade_delete_context(struct cascade *cascade, struct sandbox *sandbox, const char *id,
                           struct error *err);
