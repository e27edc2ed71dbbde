#include "store/crew.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/thread.h"

/* A job that is younger than this is not worth a look. */
#define BRIEF MILLISECOND

struct worker {
    struct crew *crew;
    size_t seat;
    pid_t thread;
    int64_t busy_since; /* NEVER between jobs */
};

struct crew {
    crew_work_fn *work;
    size_t scratch_size;
    size_t seat_count;

    pthread_mutex_t lock; /* guards the rest, and the workers */
    pthread_cond_t job_added;
    pthread_cond_t thread_ended;
    STAILQ_HEAD(, job) jobs;
    size_t waiting_jobs;
    size_t threads;
    size_t idle_threads;
    int64_t next_look;
    bool ending;
    struct worker *seats[];
};

struct crew *crew_new(size_t seats, crew_work_fn *work, size_t scratch_size)
{
    struct crew *crew = xcalloc(1, sizeof(*crew) + seats * sizeof(struct worker *));
    crew->work = work;
    crew->scratch_size = scratch_size;
    crew->seat_count = seats;
    STAILQ_INIT(&crew->jobs);
    return crew;
}

/* NULL tells the worker to end. */
static struct job *next_job(struct worker *worker)
{
    struct crew *crew = worker->crew;
    LOCK(&crew->lock);
    if (crew->seats[worker->seat] != worker)
        return NULL;
    if (worker->busy_since != NEVER)
        crew->idle_threads++;
    worker->busy_since = NEVER;
    while (STAILQ_EMPTY(&crew->jobs) && !crew->ending)
        pthread_cond_wait(&crew->job_added, &crew->lock);

    struct job *job = STAILQ_FIRST(&crew->jobs);
    crew->idle_threads--;
    if (!job) {
        crew->seats[worker->seat] = NULL;
        return NULL;
    }
    STAILQ_REMOVE_HEAD(&crew->jobs, link);
    crew->waiting_jobs--;
    worker->busy_since = clock_now();
    return job;
}

static void work_jobs(void *argument)
{
    struct worker *worker = argument;
    struct crew *crew = worker->crew;
    worker->thread = gettid();
    void *scratch = xmalloc(crew->scratch_size);
    for (struct job *job; (job = next_job(worker));)
        crew->work(job, scratch);
    free(scratch);
    free(worker);

    LOCK(&crew->lock);
    crew->threads--;
    pthread_cond_signal(&crew->thread_ended);
}

void crew_add(struct crew *crew, struct job *job)
{
    LOCK(&crew->lock);
    STAILQ_INSERT_TAIL(&crew->jobs, job, link);
    crew->waiting_jobs++;
    pthread_cond_signal(&crew->job_added);
}

/* Time alone cannot tell a thread that is blocked from one that waits for a CPU. */
static bool is_asleep(pid_t thread)
{
    char text[64] = "";
    AUTO_FREE char *path = xasprintf("/proc/self/task/%d/stat", thread);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 && !strstr(text, ") R ");
}

/* If no thread can be had, the seat stays as it is until the next try. */
static void seat_new_worker(struct crew *crew, size_t seat)
{
    struct error ignored;
    struct worker *worker = xmalloc(sizeof(*worker));
    *worker = (struct worker){ .crew = crew, .seat = seat, .busy_since = NEVER };
    if (thread_start(NULL, "crew", work_jobs, worker, &ignored) < 0) {
        free(worker);
        return;
    }
    crew->seats[seat] = worker;
    crew->threads++;
    crew->idle_threads++;
}

static bool is_short_handed(const struct crew *crew)
{
    return crew->waiting_jobs > crew->idle_threads;
}

int64_t crew_tend(struct crew *crew)
{
    int64_t now = clock_now();
    LOCK(&crew->lock);
    bool look = now >= crew->next_look;
    if (look)
        crew->next_look = now + BRIEF;
    for (size_t seat = 0; seat < crew->seat_count && is_short_handed(crew); seat++) {
        const struct worker *worker = crew->seats[seat];
        if (!worker || (look && crew->threads < CREW_THREAD_LIMIT &&
                        worker->busy_since < now - BRIEF && is_asleep(worker->thread)))
            seat_new_worker(crew, seat);
    }
    return is_short_handed(crew) ? crew->next_look : NEVER;
}

static bool dismiss(struct crew *crew, int64_t deadline)
{
    LOCK(&crew->lock);
    crew->ending = true;
    pthread_cond_broadcast(&crew->job_added);
    while (crew->threads > 0)
        if (!condition_wait(&crew->thread_ended, &crew->lock, deadline))
            return false;
    return true;
}

int crew_end(struct crew *crew, int64_t deadline, struct error *err)
{
    if (!dismiss(crew, deadline))
        return error_set(err, ERROR_TIMEOUT, "the store is ending with disk requests unfinished");
    free(crew);
    return 0;
}
