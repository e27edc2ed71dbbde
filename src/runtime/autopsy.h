/*
 * Whose fault the end of a machine was. The guest writes its console, so that only ever chooses
 * among the guest's own ends. A fault of the host is read from what no guest can touch.
 */
#pragma once

#include "runtime/vmm.h"

/* What a runtime finds out about its VMM. */
enum vmm_fate {
    FATE_ANSWERS,
    FATE_STUCK,     /* it lives, and does not obey */
    FATE_DISMISSED, /* by its guest, which shut down or reset */
    FATE_CRASHED,   /* by itself, as a guest can make it by abusing a device */
    FATE_KILLED,    /* from outside, or in a way that is not known */
};

/* From how the process has ended. It knows no VMM's statuses but 0. */
enum vmm_fate autopsy_read_end(const siginfo_t *end);

/* Whether the console ends as that of a kernel which has reset the machine. */
bool autopsy_console_bids_farewell(struct vmm *vmm);

/* Whether the logs end as those of a guest that will never run again. */
bool autopsy_looks_halted(struct vmm *vmm);

/* As the table's autopsy(). */
enum end_reason autopsy_conclude(struct vmm *vmm, enum vmm_fate fate, struct buffer *detail);
