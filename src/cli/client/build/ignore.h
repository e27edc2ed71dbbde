/* The rules of a .dockerignore. Zeroed means none. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdbool.h>

struct ignore {
    struct buffer rules;
    bool has_exceptions; /* so something may be wanted from a folder that is not */
};

int ignore_read(struct ignore *ignore, const char *path, struct error *err);
void ignore_free(struct ignore *ignore);

/* The path is relative to the build's folder. */
bool ignore_matches(const struct ignore *ignore, const char *path);
