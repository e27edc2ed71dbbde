/* Keeps processes that multiply without end from taking the pids that later commands need. */
#pragma once

#include <stdbool.h>

/* At boot, once the loop is there. On a kernel with no pids controller nothing is limited. */
void crowd_init(void);

/* Leaves the processes that there are to their limit. Says whether new ones now have room. */
bool crowd_leave(void);
