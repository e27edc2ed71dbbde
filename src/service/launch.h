/* A command as JSON, whole: the encrypted part of its record, from which it can be run again. */
#pragma once

#include "sandbox/commands.h"

/* A new object. user may be NULL. One that no guest would take is ERROR_INVALID. */
json_t *launch_to_json(const struct command_launch *launch, const char *user, struct error *err);

/* It borrows from the object, and command_spec_free() is due. */
void launch_from_json(const json_t *object, struct command_launch *out);
