/* The files of drivers/, which run cells inside a guest. */
#pragma once

#include "base/embedded.h"

extern const struct embedded_file driver_files[];
