/* The table of the processes that the host has started, and the requests about them. */
#pragma once

#include "request.h"

/* Starts reaping children, orphans included. SIGCHLD must be blocked. */
int processes_init(struct error *err);

/* Kills the group of each process in the table. */
void processes_kill_all(void);

request_handler process_spawn;
request_handler process_list;
request_handler process_input;
request_handler process_close_stdin;
request_handler process_signal;
request_handler process_resize;

/* The kernel has killed a process for want of memory: a command's, or any other. */
void processes_note_oom_kill(pid_t victim);
