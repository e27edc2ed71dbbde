/*
 * Shell patterns: `*`, `?`, `[a-z]`, `[!a-z]`, and `\` before a character that is meant literally.
 * Slashes and newlines are not special. Unlike fnmatch(), matching reads each byte of the text
 * once, whatever the pattern is.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

#define GLOB_LIMIT 500 /* bytes of a pattern */

struct glob;

/* The pattern is UTF-8. A malformed one is ERROR_INVALID. The result is for free(). */
struct glob *glob_compile(const char *pattern, struct error *err);

/* Whether the whole text matches. Safe from any thread. */
bool glob_matches(const struct glob *glob, const char *text);

/* What every match begins with: the pattern up to its first wildcard. */
const char *glob_prefix(const struct glob *glob);
