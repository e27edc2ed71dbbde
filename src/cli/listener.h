/* What a node's server and a gateway do alike. */
#pragma once

#include <signal.h>

#include "api/api.h"
#include "cli/config.h"

/* It borrows from the settings. */
struct api_options listener_options(const struct config *config, struct relays *relays);

/* Returns at one of the signals, except that SIGHUP reloads the certificate. */
void listener_run(struct api *api, const sigset_t *signals);

/* As far as it goes: each running sandbox costs about ten, and each forwarded request two. */
void raise_descriptor_limit(void);
