/* The built-in template `base`, and how any built-in one is made from the assets. */
#pragma once

#include "template/templates.h"

#define BASE_TEMPLATE "base"

/* The assets that it is built from, its own disk first. Ends with NULL. */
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

struct built_in {
    const char *name;
    const char *image; /* its root disk, among the assets */
    const char *facts; /* whatever else it must be built anew for, if that changes */

    /* Boots the disk, and gives a hold on the template's snapshot. */
    struct snapshot *(*bake)(void *context, struct snapshot *disk, struct error *err);
    void *context;
};

/* As base_ensure(). */
struct snapshot *built_in_ensure(struct templates *templates, struct snapshots *snapshots,
                                 const struct built_in *template, const struct base_recipe *recipe,
                                 struct error *err);
