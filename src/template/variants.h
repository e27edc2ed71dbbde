/*
 * The built-in templates, for a runtime that boots roots of its own instead of their disks. Each
 * *variant* is made at its first use and kept as a product. Safe from any thread.
 */
#pragma once

#include "template/products.h"

struct interpreter;

/* All of it is borrowed. */
struct variants {
    struct runtimes *runtimes;
    struct snapshots *snapshots;
    struct fleet *fleet;
    struct products *products;
    const char *agent;
    const struct buffer *ca_bundle;
    struct shape base, interpreter;
    struct interpreter *root_maker;
};

bool variants_have(const char *template);

/* Gives a hold on one that it has. A host without the runtime says ERROR_UNSUPPORTED at once. */
struct snapshot *variants_obtain(const struct variants *variants, const char *runtime,
                                 const char *template, struct error *err);
