/* Whether anything in the guest would go on by itself, which decides if the host may stop it. */
#pragma once

#include "request.h"

/* It judges the whole machine, so the agent must own that. */
request_handler activity_report;

/*
 * The same in gVisor and on Lambda, whose kernels need not tell what a thread sleeps for. So every
 * process may have a timer, unless it bears the name AGENT_RESTING_NAME.
 */
request_handler activity_report_roughly;
