/* What `ramet doctor` looks at. A check only reads: it changes nothing on the host. */
#pragma once

#include "cli/config.h"

enum health {
    HEALTH_OK,
    HEALTH_WARN, /* a server would run, but worse than it could */
    HEALTH_FAIL,
};

struct finding {
    enum health health;
    char seen[512];
    char remedy[512]; /* empty if all is well */
};

struct check {
    const char *name;
    struct finding (*run)(const struct config *config);
};

/* Ends with a zeroed row. */
extern const struct check host_checks[];
