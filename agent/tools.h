/* The read-only disk that every guest has: the kernel's modules, and programs that images lack. */
#pragma once

#include "base/error.h"

/* In /dev, so that it needs nothing of the image and survives whatever is done to that. */
#define TOOLS "/dev/.ramet"
#define TOOLS_BASH TOOLS "/bin/bash"

/* Once the disk is mounted: has the kernel load its modules as they are needed. */
int tools_offer_modules(struct error *err);
