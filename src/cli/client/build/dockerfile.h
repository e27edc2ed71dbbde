/* A Dockerfile of one stage, as the body of the request that starts a build. */
#pragma once

#include "base/json.h"

struct dockerfile {
    char *from;
    /*
     * The request's, and each with its "line". A COPY has no source and no hash yet, but "sources",
     * an array of globs, and "texts", an object of the files that its heredocs make.
     */
    json_t *steps;
    char *start; /* from ENTRYPOINT and CMD, which may be empty; NULL with neither */
    char *ready; /* from HEALTHCHECK, or NULL */
};

/* arguments is an object of the values for ARG. A fault names the file and the line. */
int dockerfile_read(const char *path, const json_t *arguments, struct dockerfile *out,
                    struct error *err);
void dockerfile_free(struct dockerfile *dockerfile);

#define AUTO_DOCKERFILE __attribute__((cleanup(dockerfile_free)))
