/*
 * The processor that a guest sees. A running guest relies on every instruction that it has been
 * shown, so a baseline shows it only those that many hosts have. No guest sees vmx or svm: the
 * state of a guest's own guests is in no snapshot.
 */
#pragma once

#include "base/json.h"
#include "runtime/host.h"

enum cpu_baseline {
    CPU_HOST, /* none; emulated, it stands for the next */
    CPU_X86_64_V2,
    CPU_X86_64_V3,
};

/* Fails, naming a feature, if this host's processor is below the baseline. */
int cpu_check_baseline(enum cpu_baseline baseline, struct error *err);

/* A new string, which is the same on hosts whose KVMs can run each other's guests. */
char *cpu_identity(const struct host_cpu *host, enum cpu_baseline baseline);

/* A new string for QEMU's -cpu. */
char *cpu_for_qemu(enum cpu_baseline baseline, bool emulated);

/* A new object for Firecracker's /cpu-config. */
json_t *cpu_for_firecracker(enum cpu_baseline baseline);
