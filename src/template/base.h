/* The built-in template, `base`. */
#pragma once

#include "template/templates.h"

#define BASE_TEMPLATE "base"

/* The assets that it is built from. Ends with NULL. */
extern const char *const base_asset_files[];

struct base_recipe {
    const char *data_dir;
    const char *assets;
    const char *agent;
    const char *kernel; /* the operator's, or NULL */
    struct shape shape;
    const json_t *runtime_needs;
    unsigned mtu;
    const struct buffer *ca_bundle;
};

/* Gives a hold on its snapshot, building it first if it is missing or its recipe has changed. */
struct snapshot *base_ensure(struct templates *templates, struct snapshots *snapshots,
                             struct fleet *fleet, const struct base_recipe *recipe,
                             struct error *err);
