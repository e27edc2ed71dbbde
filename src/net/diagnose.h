/* Checks of the host. They need no network of Ramet's, and change nothing. */
#pragma once

#include "base/error.h"

/*
 * Fails, with the remedy in its message, if a firewall of the host drops forwarded packets by
 * default and has no rule for Ramet's devices. Docker, ufw and firewalld all do that.
 */
int diagnose_forwarding(struct error *err);
