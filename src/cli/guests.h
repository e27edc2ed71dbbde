/* The settings under [guest], read into the forms that the fleet takes. */
#pragma once

#include "base/json.h"

/* A new object from NAME=value words, which blanks keep apart. text may be NULL. */
json_t *guests_parse_env(const char *text, struct error *err);

/* Appends a file of PEM certificates. path may be NULL. */
int guests_read_ca_bundle(const char *path, struct buffer *out, struct error *err);
