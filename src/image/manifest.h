/* What an image is made of, from its index, its manifest and its configuration. */
#pragma once

#include "image/source.h"

#define IMAGE_LAYER_LIMIT 256

#define OCI_CONFIG_TYPE "application/vnd.oci.image.config.v1+json"
#define OCI_LAYER_TYPE "application/vnd.oci.image.layer.v1.tar"

struct image_layer {
    struct blob blob;
    const char *diff_id;        /* the digest of its plain tar, as the configuration claims it */
    char chain_id[DIGEST_SIZE]; /* of that and of all those beneath it */
};

struct image {
    const char *id;             /* the digest of its configuration */
    struct image_layer *layers; /* from the bottom; at least one */
    size_t layer_count;
    json_t *env;      /* an object of strings */
    json_t *defaults; /* its "user", and its "workdir" if it has one */

    json_t *manifest; /* the rest borrows from these */
    json_t *config;
};

/* Follows what read_root() gave to the image for this machine. image_free() is due either way. */
int image_read(struct source *source, const struct buffer *root, struct image *out,
               struct error *err);
void image_free(struct image *image);

#define AUTO_IMAGE __attribute__((cleanup(image_free)))

int image_check_layer_count(size_t count, struct error *err);

/* Fails, naming the media type, unless every layer is a tar: plain, gzip or zstd. */
int image_check_tars(const struct image *image, struct error *err);

/* A new string, such as "linux/amd64". */
char *manifest_own_platform(void);
