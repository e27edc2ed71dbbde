/* The administrator's API key. */
#pragma once

#include "base/error.h"

/* RAMET_API_KEY, or else the key in the data folder, which is made the first time. */
char *key_obtain(const char *data_dir, struct error *err);

/* The same, but it makes none: then err->errnum is ENOENT. */
char *key_find(const char *data_dir, struct error *err);

/* A copy of the one key in text, without the blanks around it. source is for the error. */
char *key_check(const char *text, const char *source, struct error *err);

/* Replaces the one in the data folder. */
int key_save(const char *data_dir, const char *key, struct error *err);
