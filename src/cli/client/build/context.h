/* The folder that a Dockerfile's COPY takes its files from. */
#pragma once

#include "base/json.h"
#include "cli/client/build/ignore.h"
#include "template/builds/uploads.h"

struct context {
    char *folder; /* absolute, with no link in it */
    struct ignore ignore;
};

/* context_close() is due even after a failure. */
int context_open(struct context *out, const char *folder, const char *dockerfile,
                 struct error *err);
void context_close(struct context *context);

/* The files of one COPY, as a tar in which they lie as they will in the destination. */
struct parcel {
    int fd;                      /* of a temporary file, or -1 if its globs match nothing */
    char *source;                /* for the step: the one file that it holds, or else "." */
    char hash[UPLOAD_NAME_SIZE]; /* of all but the files' times */
};

/* The step is one of dockerfile.h's. parcel_free() is due even after a failure. */
int context_pack(const struct context *context, const json_t *step, struct parcel *out,
                 struct error *err);
void parcel_free(struct parcel *parcel);
