/* QEMU's microvm, on hardware KVM where there is one and emulated elsewhere. */
#pragma once

#include "runtime/runtime.h"

/* Among the assets. */
#define BUNDLED_QEMU "qemu/usr/bin/qemu-system-x86_64"

struct runtime *qemu_open(const struct runtime_config *config);
