/*
 * The namespace in which all of one server's links meet, and its uplink to the host. A mount keeps
 * it while no server runs.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct hub_options {
    const char *path; /* where it is mounted; the folder must exist */
    bool allow_by_default;
    unsigned mtu;
};

/* Makes whatever is missing, brings the rest in line, and gives the namespace's descriptor. */
int hub_open(const struct hub_options *options, struct error *err);

/* Takes the hub, its uplink and its table off the host. If there is none, that is fine. */
int hub_remove(const char *path, struct error *err);
