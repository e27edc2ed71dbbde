/*
 * Threads for jobs that are mostly short, but of which any number may block for long. A fixed
 * number of them are at work. One that is found asleep in its job while others wait gives its seat
 * to a new thread, and ends with that job. So threads grow with what is blocked, never with load.
 */
#pragma once

#include <sys/queue.h>

#include "base/error.h"

/* With this many threads, blocked jobs do hold up the rest. */
#define CREW_THREAD_LIMIT 4096

struct crew;

struct job {
    STAILQ_ENTRY(job) link;
};

/* The scratch memory is the thread's own. */
typedef void crew_work_fn(struct job *job, void *scratch);

struct crew *crew_new(size_t seats, crew_work_fn *work, size_t scratch_size);

/* Waits for the jobs that were added. After a failure some still run, and nothing is freed. */
int crew_end(struct crew *crew, int64_t deadline, struct error *err);

void crew_add(struct crew *crew, struct job *job);

/* Finds threads for the waiting jobs. Call it after adding some, and again at the time it gives. */
int64_t crew_tend(struct crew *crew);
