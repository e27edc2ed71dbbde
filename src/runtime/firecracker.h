/* Stock Firecracker, on KVM. */
#pragma once

#include "runtime/runtime.h"

extern const struct runtime_ops firecracker_ops;

/* Fails unless this is what a Firecracker that Ramet can drive says to --version. */
int firecracker_check_version(const char *program, const char *answer, struct error *err);
