/* Whether anything in the guest would go on by itself, which decides if the host may stop it. */
#pragma once

#include "request.h"

/* It judges the whole machine, so the agent must own that. */
request_handler activity_report;
