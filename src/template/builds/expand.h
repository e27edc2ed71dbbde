/* Variables in the arguments of a build's steps. */
#pragma once

#include "base/json.h"

/* Linux starts no program with a longer NAME=value. */
#define EXPANSION_LIMIT (127 * KiB)

/*
 * Gives a new string with $NAME and ${NAME} replaced from an object of strings. A name may be
 * followed by one of the shell's :- - :+ + :? ? # ## % %% and a word. \$ is a dollar sign; nothing
 * else is special.
 */
char *expand_variables(const char *text, const json_t *variables, struct error *err);

/* Of the variable's name that the text begins with; 0 if it begins with none. */
size_t expand_name_length(const char *text);
