/* Images as disks to boot. Safe from any thread. */
#pragma once

#include "template/products.h"

struct images;

struct image_request {
    const char *reference;
    const char *username; /* with its password, or NULL for the operator's credentials */
    const char *password;
    bool refresh; /* a tag is resolved again, and not taken as it was recorded */
    /* Takes a line for a person to read, or is NULL. */
    void (*progress)(void *context, const char *line);
    void *context;
};

struct image_disk {
    char digest[72];           /* "sha256:...": the same for the same contents and settings */
    struct snapshot *snapshot; /* no memory and no tools; see images_fit() */
    uint64_t used;             /* the bytes that its files take */
    json_t *env;               /* its ENV as an object, or NULL */
    json_t *defaults;          /* its USER and WORKDIR, as in struct sandbox_options, or NULL */
};

void image_disk_free(struct image_disk *disk);

#define AUTO_IMAGE_DISK __attribute__((cleanup(image_disk_free)))

/* Fetches and converts whatever of it this node has not got. */
int images_obtain(struct images *images, const struct image_request *request,
                  struct image_disk *out, struct error *err);

/*
 * Gives a hold on a snapshot that can be booted: this disk, with room for free_space more bytes,
 * and the tools of `base`. Fills in the shape's disk.
 */
struct snapshot *images_fit(struct images *images, const struct image_disk *disk,
                            uint64_t free_space, struct shape *shape, struct error *err);
