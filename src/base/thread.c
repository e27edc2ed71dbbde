#include "base/thread.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/trace.h"

struct launch {
    char name[16];
    void (*run)(void *);
    void *argument;
};

static void *thread_main(void *pointer)
{
    struct launch launch = *(struct launch *)pointer;
    free(pointer);
    pthread_setname_np(pthread_self(), launch.name);
    launch.run(launch.argument);
    return NULL;
}

int thread_start(pthread_t *out, const char *name, void (*run)(void *), void *argument,
                 struct error *err)
{
    struct launch *launch = xmalloc(sizeof(*launch));
    *launch = (struct launch){ .run = run, .argument = argument };
    TEXT_COPY(launch->name, name);

    sigset_t blocked;
    sigfillset(&blocked);
    /* A blocked fault would kill the process before a sanitizer could report it. */
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 * MiB);
    pthread_attr_setsigmask_np(&attributes, &blocked);
    if (!out)
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t detached;
    int failure = pthread_create(out ? out : &detached, &attributes, thread_main, launch);
    pthread_attr_destroy(&attributes);
    if (failure) {
        free(launch);
        return error_system(err, failure, "start a thread");
    }
    return 0;
}

struct batch {
    void (*run)(void *context, size_t index);
    void *context;
    size_t count;
    atomic_size_t next;
    struct trace trace;
};

static void work_through(void *pointer)
{
    struct batch *batch = pointer;
    for (size_t index; (index = batch->next++) < batch->count;)
        batch->run(batch->context, index);
}

static void help_with(void *pointer)
{
    const struct batch *batch = pointer;
    trace_current = batch->trace;
    work_through(pointer);
}

void thread_for_each(size_t count, size_t width, void (*run)(void *context, size_t index),
                     void *context)
{
    struct batch batch = { .run = run, .context = context, .count = count, .trace = trace_current };
    width = MIN(width, count);
    AUTO_FREE pthread_t *workers = xcalloc(width, sizeof(*workers));
    size_t started = 0;
    struct error ignored; /* with fewer threads the work is only slower */
    while (started + 1 < width &&
           thread_start(&workers[started], "batch", help_with, &batch, &ignored) == 0)
        started++;
    work_through(&batch);
    while (started > 0)
        pthread_join(workers[--started], NULL);
}

struct attempt {
    int (*run)(void *context, size_t index, struct error *err);
    void *context;
    struct error *err;
    atomic_bool failed;
};

static void try_one(void *pointer, size_t index)
{
    struct attempt *attempt = pointer;
    struct error err;
    if (!attempt->failed && attempt->run(attempt->context, index, &err) < 0 &&
        !atomic_exchange(&attempt->failed, true))
        *attempt->err = err;
}

int thread_try_each(size_t count, size_t width,
                    int (*run)(void *context, size_t index, struct error *err), void *context,
                    struct error *err)
{
    struct attempt attempt = { run, context, err };
    thread_for_each(count, width, try_one, &attempt);
    return attempt.failed ? -1 : 0;
}

bool condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline)
{
    struct timespec until = clock_timespec(deadline);
    return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until) != ETIMEDOUT;
}
