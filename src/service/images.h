/* Bringing images in. */
#pragma once

#include "service/service.h"
#include "template/images.h"

struct pulled {
    char digest[DIGEST_SIZE];        /* of the manifest or the index */
    struct template_record template; /* zeroed if it was given no name; the caller frees it */
};

/*
 * Resolves an image anew, converts it and boots it. With a name or name:tag it becomes a template.
 * This is the one action whose reference may name the host's files.
 */
int service_pull(struct service *service, const struct caller *caller,
                 const struct image_request *image, const char *name, struct pulled *out,
                 struct error *err);
