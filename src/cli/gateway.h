/* `ramet serve` with cluster.role=gateway: a listener that passes every request on to a node. */
#pragma once

#include <signal.h>

#include "cli/config.h"

/* Serves until one of the signals but SIGHUP. */
int gateway_serve(const struct config *config, const sigset_t *signals, struct error *err);
