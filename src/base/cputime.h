#pragma once

#include "base/text.h"

/* What these processes, and the children that they have reaped, have used. Others count nothing. */
int64_t cputime_of_processes(const struct strings *pids);
