/* Paths in a guest, by their text alone. */
#pragma once

/*
 * A new absolute path with no `.`, `..`, repeated slash or last slash. A relative path, `~` and
 * `~/...` start at home.
 */
char *path_resolve(const char *home, const char *path);
