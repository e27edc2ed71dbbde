/* What runsc is told: its flags, and the description of a sandbox. */
#pragma once

#include "base/text.h"

/* Adds the flags that all commands share. */
void gvisor_add_flags(struct strings *argv, int release);

/*
 * Appends a config.json. Its first process reads a line with the length of the agent's program from
 * its standard input, and then that program, which it becomes.
 */
void gvisor_describe_sandbox(struct buffer *out);
