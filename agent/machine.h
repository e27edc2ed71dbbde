/* The requests about the guest as a whole. */
#pragma once

#include "request.h"

request_handler machine_sync;
request_handler machine_metrics;
