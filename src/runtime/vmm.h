/* What the machines of this host have in common: a jailed process, and what it has said. */
#pragma once

#include "base/clock.h"
#include "runtime/jail.h"
#include "runtime/platform.h"
#include "runtime/tail.h"

#define VMM_PATIENCE (30 * SECOND)
#define VMM_AUTOPSY_PATIENCE (10 * SECOND)
#define VMM_DEVICE_STATE_LIMIT (16 * MiB)

/* Standard input is empty, standard output is the console, and standard error the messages. */
#define VMM_STANDARD_FDS 3

struct vmm {
    struct machine machine;
    json_t *needs;
    struct jail jail;
    struct tail console;
    struct tail messages; /* the VMM's own */
    int channel;          /* to the agent, or -1 */
};

/* One with no process yet. Whatever fails later, vmm_destroy() ends what there is. */
struct vmm vmm_new(const struct runtime_ops *ops);

/*
 * `jail` has what is particular to the VMM: its program, its other descriptors, and the memory that
 * it needs beyond the usual. The rest is filled in from the spec.
 */
int vmm_start(struct vmm *vmm, const struct platform *platform, const struct machine_spec *spec,
              struct jail_spec jail, struct error *err);

/* Starts a jail just as it is described, but for its standard descriptors. */
int vmm_launch(struct vmm *vmm, struct jails *jails, struct jail_spec spec, struct error *err);

/* Connected Unix sockets of a type. */
int vmm_open_pair(int type, int *ours, int *theirs, struct error *err);

/* Takes up the process that vmm_describe() described. */
int vmm_attach(struct vmm *vmm, struct jails *jails, const json_t *description, struct error *err);

/* Runs the program of `jail` to its end, and appends what it said. */
int vmm_ask(struct jails *jails, struct jail_spec jail, struct buffer *answer, struct error *err);

/* Adds the ends of its logs to a text; or to an error, and gives -1. */
void vmm_append_last_words(struct vmm *vmm, struct buffer *out);
int vmm_add_last_words(struct vmm *vmm, struct error *err);

/* Lets go of the process. The caller frees what holds the struct. */
void vmm_detach(struct vmm *vmm);

/* For the table. */
json_t *vmm_describe(struct machine *machine);
void vmm_set_background(struct machine *machine, bool background);
struct machine_logs vmm_read_logs(struct machine *machine);
bool vmm_check_up(struct machine *machine);
void vmm_kill(struct machine *machine);
void vmm_destroy(struct machine *machine);
