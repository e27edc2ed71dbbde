/* Copying one file or one folder, to or from the sandbox that a remote has entered. */
#pragma once

#include "cli/client/remote.h"

struct copy {
    struct remote *remote;
    const char *local;
    const char *guest;
    mode_t mode; /* of the source */
    /* A folder's mode and time go along only if its destination is new. */
    bool is_new;
    /* The user wrote the local path itself, so it may be a link. */
    bool is_named;
};

/* A file goes through envd's /files, and a folder through tar in the sandbox. */
int copy_file_in(const struct copy *copy, struct error *err);
int copy_file_out(const struct copy *copy, struct error *err);
int copy_folder_in(const struct copy *copy, struct error *err);
int copy_folder_out(const struct copy *copy, struct error *err);

/* Gives 1 with the type and permissions of what a guest's path leads to, or 0 if it is missing. */
int copy_stat(struct remote *remote, const char *path, mode_t *mode, struct error *err);
