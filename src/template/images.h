/* Images as disks to boot. Safe from any thread. */
#pragma once

#include "catalog/tenants.h"
#include "image/source.h"
#include "template/products.h"
#include "template/templates.h"

struct images;

/* The size of a machine that is made from an image. */
struct image_shape {
    unsigned cpus;
    uint64_t memory;
    uint64_t free_space;
};

/* All of it is borrowed. */
struct images_config {
    struct store *store;
    struct snapshots *snapshots;
    struct fleet *fleet;
    struct templates *templates;
    struct products *products;
    const char *program;

    struct staging staging; /* its limit is also that of a layer once inflated */
    struct registry_rules rules;
    const char *metadata_key; /* or NULL */
    struct image_shape shape; /* unless a client asks for another */
    unsigned concurrency;     /* of conversions, and again of first boots */
    int64_t keep_for;         /* after its last use */
};

struct images *images_open(const struct images_config *config, struct error *err);
const struct images_config *images_config(const struct images *images);

/* Cuts short the work in progress, and makes all later work fail. */
void images_halt(struct images *images);
void images_close(struct images *images);

struct image_request {
    const struct tenant_record *tenant;
    const char *reference;
    const char *username; /* with its password, or NULL for the node's logins or none */
    const char *password;
    bool refresh; /* a tag is resolved again, and not taken as it was recorded */
    /* Takes a line for a person to read, on the caller's thread, or is NULL. */
    void (*progress)(void *context, const char *line);
    void *context;
    bool may_be_local; /* the reference may name this host's files: only for the operator */
};

struct image_disk {
    char digest[DIGEST_SIZE];  /* the same for the same contents and settings */
    struct snapshot *snapshot; /* no memory and no tools; see images_fit() */
    uint64_t used;             /* the bytes that its files take */
    json_t *env;               /* its ENV as an object, or NULL */
    json_t *defaults;          /* its USER and WORKDIR, as in struct sandbox_options, or NULL */
    uint64_t size;             /* of its file system, which cannot shrink */
    char pinned[DIGEST_SIZE];  /* what the reference stood for: a manifest or an index */
    char *tag;                 /* the recipe of a tag that has just been resolved, or NULL */
    bool tag_is_recorded;
};

void image_disk_free(struct image_disk *disk);

#define AUTO_IMAGE_DISK __attribute__((cleanup(image_disk_free)))

/* Fetches and converts whatever of it this node has not got. */
int images_obtain(struct images *images, const struct image_request *request,
                  struct image_disk *out, struct error *err);

/*
 * Says whether what the disk was wanted for has worked. A tag comes to stand for it only if so.
 * If not, it returns -1 and leaves err as it is. A zeroed disk is fine.
 */
int images_settle(struct images *images, struct image_disk *disk, bool usable, struct error *err);

/*
 * Gives a hold on a snapshot that can be booted: this disk, with room for free_space more bytes,
 * and the tools of `base`. Fills in the shape's disk.
 */
struct snapshot *images_fit(struct images *images, const struct image_disk *disk,
                            uint64_t free_space, struct shape *shape, struct error *err);

/* Gives a hold on a snapshot of the disk, booted. That is done once for each shape. */
struct snapshot *images_boot(struct images *images, const struct image_disk *disk,
                             const struct image_shape *shape, struct error *err);
