/* What commands expect of a root, and an image may lack. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Makes a folder and its parents. A dangling link on the way is given its target. */
int layout_make_folder(const char *path, struct error *err);

/* Adds what it can of what is missing, and replaces nothing. */
void layout_complete(void);

/* A login shell that finds this variable takes it as PATH, after /etc/profile has set its own. */
#define LAYOUT_KEPT_PATH "RAMET_PATH"
bool layout_keeps_path(void);
