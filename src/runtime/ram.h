/*
 * A guest's RAM, from outside its VMM.
 *
 * The VMM starts with anonymous RAM, long before anyone knows what it will run. A restore maps the
 * snapshot's file over it, privately, so guests of one snapshot share each page until they write
 * it. A capture then needs only the pages that the host's kernel knows to be written.
 */
#pragma once

#include "runtime/jail.h"
#include "store/client.h"

struct ram {
    const struct jail *jail;
    uint64_t address; /* in the VMM */
    uint64_t size;
    int tracker; /* the number of a userfaultfd in the VMM, or -1 if this kernel has none to give */
    /* False if the kernel's marks were reset for a capture that may never have been stored. */
    bool marks_complete;
};

/* Gives a new VMM its tracker. */
int ram_prepare(struct ram *ram, int64_t deadline, struct error *err);

/* Replaces the RAM of a VMM that has not run yet with a file, named by its path in the jail. */
int ram_map_file(struct ram *ram, const char *path, int64_t deadline, struct error *err);

/*
 * Lists the pages written since the last ram_changes_kept(); the caller frees out->ranges. The
 * guest must be stopped, with no I/O in flight: a direct read fills its pages without marking them.
 */
int ram_find_changes(struct ram *ram, struct memory_changes *out, struct error *err);
void ram_changes_kept(struct ram *ram);

/* Appends a struct memory_range for each run of pages read or written since the restore. */
int ram_find_touched(const struct ram *ram, struct buffer *ranges, struct error *err);

/* The same, with some neighbours, for a VMM that has mapped a file of its jail by itself. */
int ram_find_touched_in(const struct jail *jail, const char *path, struct buffer *ranges,
                        struct error *err);
