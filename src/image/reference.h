/* The names of images, read as Docker reads them. */
#pragma once

#include "base/error.h"
#include "image/oci_digest.h"
#include "store/remote/registry.h"

#define IMAGE_NAME_LIMIT 255

struct reference {
    char host[IMAGE_NAME_LIMIT + 1];       /* in lower case, with its port */
    char repository[IMAGE_NAME_LIMIT + 1]; /* "library/python" for "python" */
    char tag[129];                         /* "latest" if none was given */
    char digest[DIGEST_SIZE];              /* or empty. It wins over the tag */
};

/* [HOST[:PORT]/]PATH[:TAG][@DIGEST] */
int reference_parse(const char *text, struct reference *out, struct error *err);

/*
 * If the text names files, as oci:DIR, oci-archive:FILE and docker-archive:FILE do, gives what
 * follows the first colon, and otherwise NULL.
 */
const char *reference_local_path(const char *text);
