/* QEMU's microvm, on hardware KVM where there is one and emulated elsewhere. */
#pragma once

#include "runtime/runtime.h"

extern const struct runtime_ops qemu_ops;
