/* QEMU's microvm, on hardware KVM where there is one and emulated elsewhere. */
#pragma once

#include "runtime/runtime.h"

struct runtime *qemu_open(const struct runtime_config *config);
