/* What QEMU's machines and Firecracker's have in common: a jailed process, and what it has said. */
#pragma once

#include "base/clock.h"
#include "runtime/jail.h"
#include "runtime/platform.h"

#define VMM_PATIENCE (30 * SECOND)
#define VMM_DEVICE_STATE_LIMIT (16 * MiB)

/* Standard input is empty, and the other two are the log. */
#define VMM_STANDARD_FDS 3

struct vmm {
    struct machine machine;
    json_t *needs;
    struct jail jail;
    int log;     /* the guest's console, and the VMM's own messages */
    int channel; /* to the agent, or -1 */
};

/* One with no process yet. Whatever fails later, vmm_destroy() ends what there is. */
struct vmm vmm_new(const struct runtime_ops *ops);

/*
 * `jail` has what is particular to the VMM: its program, its other descriptors, and the memory that
 * it needs beyond the usual. The rest is filled in from the spec.
 */
int vmm_start(struct vmm *vmm, const struct platform *platform, const struct machine_spec *spec,
              struct jail_spec jail, struct error *err);

/* Takes up the process that vmm_describe() described. */
int vmm_attach(struct vmm *vmm, struct jails *jails, const json_t *description, struct error *err);

/* Runs the program of `jail` to its end, and appends what it said. */
int vmm_ask(struct jails *jails, struct jail_spec jail, struct buffer *answer, struct error *err);

/* Adds the end of the log to an error, and gives -1. */
int vmm_add_last_words(const struct vmm *vmm, struct error *err);
bool vmm_has_said(const struct vmm *vmm, const char *words);

/* The verdict of an autopsy, from what the runtime has found out. */
enum end_reason vmm_explain_end(const struct vmm *vmm, bool alive, bool by_guest,
                                struct buffer *detail);

/* Lets go of the process. The caller frees what holds the struct. */
void vmm_detach(struct vmm *vmm);

/* For the table. */
json_t *vmm_describe(struct machine *machine);
void vmm_set_background(struct machine *machine, bool background);
void vmm_kill(struct machine *machine);
void vmm_destroy(struct machine *machine);
