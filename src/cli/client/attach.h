/* Runs a process in a sandbox as if it ran here: on this terminal, or on these pipes. */
#pragma once

#include "cli/client/arguments.h"
#include "cli/client/remote.h"

struct attach_options {
    bool terminal;
    bool keeps_alive; /* the sandbox's deadline stays minutes ahead meanwhile */
};

/* Both take --cwd, --env and --no-stdin from the arguments, and give the exit status. */
int attach_command(struct remote *remote, const char *const *argv,
                   const struct arguments *arguments, struct attach_options options,
                   struct error *err);

/* A login shell, on a terminal if standard input is one. */
int attach_shell(struct remote *remote, const struct arguments *arguments, bool keeps_alive,
                 struct error *err);
