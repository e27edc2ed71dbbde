#include <signal.h>

#include "base/clock.h"
#include "base/memory.h"
#include "sandbox/commands.h"
#include "template/builds/site.h"

#define TICK (50 * MILLISECOND)
#define READY_INTERVAL (500 * MILLISECOND)
#define READY_PATIENCE (600 * SECOND)

/* What a start command is given when there is no ready command. */
#define START_TIME (20 * SECOND)

/* Zeroed, it is no command at all, which has ended well. */
struct task {
    const struct site *site;
    const char *command;
    struct output_reader *reader; /* NULL once it has ended */
    bool is_awaited;              /* it ends with its process, whatever holds its outputs */
    struct command_status status;
    struct buffer lines[LANE_COUNT];
};

static void task_close(struct task *task)
{
    if (task->reader)
        output_reader_close(take_pointer(&task->reader));
    for (size_t i = 0; i < LANE_COUNT; i++) {
        if (task->site)
            journal_end(task->site->journal, &task->lines[i]);
        buffer_free(&task->lines[i]);
    }
}

#define AUTO_TASK __attribute__((cleanup(task_close)))

/* In E2B's words, which clients match. */
static int blame(const struct task *task, struct error *err)
{
    if (err->kind == ERROR_UNAUTHENTICATED)
        error_prefix(err, "command failed: unauthenticated");
    return error_wrap(err, "failed to run command '%.400s'", task->command);
}

static int task_start(struct task *task, const struct site *site, const char *command,
                      struct error *err)
{
    task->site = site;
    task->command = command;
    struct command_launch launch = { .spec.program = site->as_docker ? "/bin/sh" : "/bin/bash" };
    if (!site->as_docker)
        strings_add(&launch.spec.arguments, "-l");
    strings_add(&launch.spec.arguments, "-c");
    strings_add(&launch.spec.arguments, command);
    task->reader = commands_start(&site->visit, &launch, err);
    command_spec_free(&launch.spec);
    return task->reader ? 0 : blame(task, err);
}

static void take_event(struct task *task, const struct output_event *event)
{
    task->status = *event->status;
    if (event->kind == EVENT_OUTPUT)
        journal_output(task->site->journal, &task->lines[event->lane], event->data);
    output_reader_delivered(task->reader);

    if (event->kind == EVENT_ENDED) {
        task_close(task);
    } else if (event->kind == EVENT_STARTED && task->is_awaited) {
        /* After any signal the agent no longer waits for the outputs. This one does nothing. */
        struct error ignored;
        struct command_selector selector = { .pid = task->status.pid };
        commands_signal(&task->site->visit, &selector, SIGCONT, &ignored);
    }
}

/* Passes on what it writes during one tick, or until it ends. */
static int task_follow(struct task *task, struct error *err)
{
    for (int64_t until = deadline_in(TICK); task->reader && clock_now() < until;) {
        struct output_event event;
        if (output_reader_next(task->reader, -1, until, &event, err) == 0)
            take_event(task, &event);
        else if (err->kind != ERROR_TIMEOUT)
            return blame(task, err);
    }
    return task->reader && workshop_check(task->site->workshop, err) < 0 ? blame(task, err) : 0;
}

/* Fails if it has ended badly. */
static int task_judge(const struct task *task, struct error *err)
{
    const struct command_status *status = &task->status;
    if (status->out_of_memory)
        error_fill(err, ERROR_INVALID, "killed for want of memory: give the template more");
    else if (status->state == COMMAND_KILLED)
        error_fill(err, ERROR_INVALID, "killed by signal %u", status->result);
    else if (status->state == COMMAND_LOST)
        error_fill(err, ERROR_INTERNAL, "the guest lost track of it");
    else if (status->result != 0)
        error_fill(err, ERROR_INVALID, "exit status %u", status->result);
    else
        return 0;
    return blame(task, err);
}

static int run_to_its_end(const struct site *site, const char *command, struct error *err)
{
    AUTO_TASK struct task task = { .is_awaited = true };
    if (task_start(&task, site, command, err) < 0)
        return -1;
    while (task.reader) {
        if (task_follow(&task, err) < 0)
            return -1;
    }
    return task_judge(&task, err);
}

int site_run(const struct site *site, const char *command, struct error *err)
{
    if (run_to_its_end(site, command, err) < 0)
        return -1;
    struct site as_root = *site;
    as_root.visit.user = "root";
    as_root.visit.workdir = "/";
    as_root.as_docker = true;
    return run_to_its_end(&as_root, "kill -KILL -1 2>/dev/null; true", err);
}

/* One tick of the start command, which may have ended, but only well. */
static int watch(struct task *start, struct error *err)
{
    return task_follow(start, err) < 0 || (!start->reader && task_judge(start, err) < 0) ? -1 : 0;
}

static int watch_for(struct task *start, int64_t duration, struct error *err)
{
    for (int64_t until = deadline_in(duration); start->reader && clock_now() < until;) {
        if (watch(start, err) < 0)
            return -1;
    }
    return 0;
}

/* Gives 1 if the ready command has succeeded. */
static int probe(const struct site *site, struct task *start, const char *ready, int64_t deadline,
                 struct error *err)
{
    AUTO_TASK struct task task = { .is_awaited = true };
    if (task_start(&task, site, ready, err) < 0)
        return -1;
    while (task.reader && clock_now() < deadline) {
        if (task_follow(&task, err) < 0 || watch(start, err) < 0)
            return -1;
    }
    return !task.reader && task_judge(&task, err) == 0;
}

int site_launch(const struct site *site, const char *start, const char *ready, struct error *err)
{
    AUTO_TASK struct task started = { 0 };
    if (start && task_start(&started, site, start, err) < 0)
        return -1;
    if (!ready)
        return watch_for(&started, START_TIME, err);

    for (int64_t deadline = deadline_in(READY_PATIENCE); clock_now() < deadline;) {
        int is_ready = probe(site, &started, ready, deadline, err);
        if (is_ready != 0)
            return MIN(is_ready, 0);
        if (!started.reader)
            clock_sleep(READY_INTERVAL);
        if (watch_for(&started, READY_INTERVAL, err) < 0 || workshop_check(site->workshop, err) < 0)
            return error_wrap(err, "wait for the ready command");
    }
    return error_set(err, ERROR_TIMEOUT, "the ready command '%.400s' did not succeed in %d minutes",
                     ready, (int)(READY_PATIENCE / SECOND / 60));
}
