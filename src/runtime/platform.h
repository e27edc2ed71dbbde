/* What a runtime of microVMs starts with, whichever its VMM: the processor and the guest's kernel.
 */
#pragma once

#include "runtime/runtime.h"

/* The other security modules would look at every path, with no policy to apply. */
#define PLATFORM_KERNEL_OPTIONS \
    "console=ttyS0 quiet panic=-1 cryptomgr.notests init_on_alloc=0 lsm=landlock,yama,bpf"

/* The host gets back free runs of 4 KiB << this. With the default of 2 MiB, most would be too
 * short. */
#define PLATFORM_REPORTING_ORDER 4
#define PLATFORM_REPORTING_OPTION " page_reporting.page_reporting_order=%u"

struct platform {
    struct runtime runtime;
    struct runtime_config config;
    struct host_cpu cpu;
    /* Set by platform_probe(). */
    char *kernel;
    char *initramfs;
};

/* Whether guests run on /dev/kvm. Under PVM that takes the operator's own kernel. */
bool platform_has_kvm(const struct runtime_config *config, const struct host_cpu *cpu);

/* Why they do not, to follow "because". */
const char *platform_why_no_kvm(const struct host_cpu *cpu);

/* Fails if the operator's kernel or CPU baseline cannot be used here. It changes nothing. */
int platform_check(const struct runtime_config *config, const struct host_cpu *cpu,
                   struct error *err);

/* Readies the kernel and sets the runtime's needs. `devices` names the layout of the machine. */
int platform_probe(struct platform *platform, const char *version, const char *devices,
                   struct error *err);

void platform_close(struct platform *platform);
