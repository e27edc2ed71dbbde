/* What this host's processor offers to guests. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct host_cpu {
    char model[128];
    char vendor[16];
    unsigned khz;
    bool virtualises; /* it has vmx or svm */
    bool hardware_kvm;
    bool pvm; /* its KVM works without either, for guest kernels that are built for that */
};

int host_cpu_read(struct host_cpu *out, struct error *err);
