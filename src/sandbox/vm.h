/* What a sandbox has while it is not stored: a machine, its slot in the store, and its link. */
#pragma once

#include "sandbox/fleet.h"
#include "store/prefetch.h"

struct vm {
    struct fleet *fleet;
    char name[ID_SIZE];
    struct shape shape;
    struct machine *machine;
    struct link *link; /* NULL only if an earlier server left none */
    json_t *description;
    unsigned store_generation;
    char *folder;              /* of its slot; NULL if it was attached */
    struct buffer working_set; /* what vm_load() reads ahead; may be empty */
    struct prefetch *prefetch;
};

enum vm_flags {
    VM_BOOT = 1,       /* it will boot a disk, not restore memory */
    VM_BACKGROUND = 2, /* nobody waits for it */
};

/* An empty one. */
struct vm *vm_spawn(struct fleet *fleet, const struct shape *shape, enum vm_flags flags,
                    struct error *err);

/* One that an earlier server described. slots lists what the store has. */
struct vm *vm_attach(struct fleet *fleet, const struct sandbox_record *record,
                     const struct strings *slots, struct error *err);

/* Runs a snapshot in an empty one: from devices and its memory, or with NULL from its disk. */
int vm_load(struct vm *vm, const struct snapshot *snapshot, const struct buffer *devices,
            struct error *err);

/*
 * Shortens the stop of the capture that must follow, by copying memory while the guest runs. Gives
 * NULL if the runtime cannot, if little has changed or if it fails: the capture then copies it all.
 */
struct draft *vm_precopy(struct vm *vm);

/* Captures a stopped one. draft may be NULL. `own` has the parts that are not the machine's. */
struct snapshot *vm_capture(struct vm *vm, bool disk_only, struct draft *draft,
                            const struct snapshot_parts *own, struct error *err);

/* Whether the store that served its RAM and disk has died. */
bool vm_orphaned(const struct vm *vm);

/* Both take NULL. After vm_detach() it goes on, for the next server. */
void vm_destroy(struct vm *vm);
void vm_detach(struct vm *vm);
