/* Checks of the host. They need no network of Ramet's, and change nothing. */
#pragma once

#include "base/error.h"
#include "net/tap.h"

/*
 * Fails, with the remedy in its message, if a firewall of the host drops forwarded packets by
 * default and has no rule for Ramet's devices. Docker, ufw and firewalld all do that.
 */
int diagnose_forwarding(struct error *err);

/*
 * Fails as ERROR_UNSUPPORTED if the kernel lacks something that the sandboxes' own firewall uses.
 * It is tried in a namespace that then goes, so the kernel may load modules. See net/ruleset.h.
 */
int diagnose_ruleset(const struct link_limits *limits, struct error *err);
