#pragma once

#include "base/error.h"

/* The body of `ramet store`: serves a data folder until store_shutdown() or SIGTERM. */
int store_daemon_run(const char *data_dir, struct error *err);
