/* The administrator's API key. */
#pragma once

#include "base/error.h"

/* RAMET_API_KEY, or else the key in the data folder, which is made the first time. */
char *key_obtain(const char *data_dir, struct error *err);
