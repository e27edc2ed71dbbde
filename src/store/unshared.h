/* Tells which snapshots could go without their layers staying behind. */
#pragma once

#include "store/root.h"

/* Adds to out those of the names that no slot has, and on which only such others are built. */
void unshared_find(struct roots *snapshots, const struct strings *names, struct strings *out);
