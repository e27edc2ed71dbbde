/*
 * A guest is at rest if no thread of a user's can run, and nothing but the host could wake one.
 *
 * /proc cannot be read at one instant, so the threads are counted twice, before and after all else
 * is looked at. If both counts find every thread asleep, with the same number of switches, and no
 * pid was given out, then none ran in between, and what was seen there still holds.
 */
#include "activity.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "machine.h"
#include "waits.h"

struct suspect {
    pid_t process;
    pid_t thread;
    char name[16];
};

struct census {
    uint64_t switches;
    struct buffer sleepers; /* of struct suspect */
    enum activity restless; /* 0 if all sleep; else the count ended at the culprit */
    struct suspect culprit;
};

/* A process may end at any moment, and its files then read as empty. */
static const char *read_proc(struct buffer *text, const char *path)
{
    struct error ignored;
    buffer_clear(text);
    if (file_read(AT_FDCWD, path, PROC_FILE_LIMIT, text, &ignored) < 0)
        buffer_clear(text);
    return buffer_text(text);
}

static void count_thread(struct census *census, const char *process, const char *thread)
{
    AUTO_BUFFER struct buffer text = { 0 };
    AUTO_FREE char *path = xasprintf("/proc/%s/task/%s/status", process, thread);
    const char *name = text_after(read_proc(&text, path), "Name:\t");
    const char *state = name ? strstr(name, "\nState:\t") : NULL;
    if (!state)
        return;
    struct suspect suspect = { (pid_t)strtol(process, NULL, 10), (pid_t)strtol(thread, NULL, 10) };
    text_copy(suspect.name, MIN(sizeof(suspect.name), strcspn(name, "\n") + 1), name);
    census->switches += text_figure(buffer_text(&text), "\nvoluntary_ctxt_switches:") +
                        text_figure(buffer_text(&text), "\nnonvoluntary_ctxt_switches:");

    char letter = state[strlen("\nState:\t")];
    if (letter == 'R' || letter == 'D') {
        census->restless = letter == 'R' ? ACTIVITY_PROCESS : ACTIVITY_DISK;
        census->culprit = suspect;
    } else if (letter == 'S') {
        buffer_append(&census->sleepers, &suspect, sizeof(suspect));
    }
}

static void count_process(struct census *census, const char *process)
{
    struct error ignored; /* it has ended */
    AUTO_STRINGS struct strings threads = { 0 };
    AUTO_FREE char *path = xasprintf("/proc/%s/task", process);
    list_folder(AT_FDCWD, path, &threads, &ignored);
    for (size_t i = 0; i < threads.count && !census->restless; i++)
        count_thread(census, process, threads.items[i]);
}

/* Leaves out the agent, which is pid 1, and the kernel's threads, which are pid 2 and its own. */
static int take_census(struct census *out, bool has_kernel_threads, struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    AUTO_STRINGS struct strings entries = { 0 };
    AUTO_STRINGS struct strings of_kernel = { 0 };
    if (list_folder(AT_FDCWD, "/proc", &entries, err) < 0)
        return -1;
    if (has_kernel_threads) {
        strings_add(&of_kernel, "2");
        strings_split(&of_kernel, read_proc(&text, "/proc/2/task/2/children"), " \n");
    }
    for (size_t i = 0; i < entries.count && !out->restless; i++) {
        uint64_t pid;
        if (text_to_u64(entries.items[i], INT32_MAX, &pid) && pid > 1 &&
            !strings_contain(&of_kernel, entries.items[i]))
            count_process(out, entries.items[i]);
    }
    return 0;
}

static void census_free(struct census *census)
{
    buffer_free(&census->sleepers);
}

#define AUTO_CENSUS __attribute__((cleanup(census_free)))

static uint64_t last_pid(void)
{
    AUTO_BUFFER struct buffer text = { 0 };
    const char *field = strrchr(read_proc(&text, "/proc/loadavg"), ' ');
    return field ? strtoull(field, NULL, 10) : 0;
}

/* The kernel's list finds timers of every kind but one, and names nobody. */
static bool find_timer(struct census *census)
{
    bool listed = census->sleepers.len > 0 && waits_any_timer();
    BUFFER_FOREACH (struct suspect, sleeper, &census->sleepers) {
        enum time_limit limit = waits_time_limit(sleeper->process, sleeper->thread);
        if (limit == LIMIT_UNLISTED || (limit == LIMIT_LISTED && listed)) {
            census->culprit = *sleeper;
            return true;
        }
    }
    return listed;
}

static bool find_connection(const struct census *census)
{
    AUTO_BUFFER struct buffer seen = { 0 };
    pid_t previous = 0;
    BUFFER_FOREACH (struct suspect, sleeper, &census->sleepers) {
        if (sleeper->process != previous && waits_any_connection(sleeper->process, &seen))
            return true;
        previous = sleeper->process;
    }
    return waits_any_connection(1, &seen);
}

static int answer(struct request *request, unsigned found, const struct suspect *culprit)
{
    /* Last, since a process that has just ended leaves its output and its exit to the agent. */
    if (loop_has_work() || !session_is_drained(wire_stream_session(request->stream)))
        found |= ACTIVITY_OUTPUT;
    else if (loop_has_timer())
        found |= ACTIVITY_TIMER;

    struct message_writer reply = reply_begin(REPLY_ACTIVITY);
    message_add_number(reply, FIELD_ACTIVITY, found);
    if (culprit->process) {
        message_add_number(reply, FIELD_PID, culprit->process);
        message_add_text(reply, FIELD_COMMAND, culprit->name);
    }
    reply_send(request, reply);
    return PROGRESS_DONE;
}

int activity_report(struct request *request, const struct message *message, struct error *err)
{
    uint64_t pid_before = last_pid();
    AUTO_CENSUS struct census first = { 0 };
    AUTO_CENSUS struct census second = { 0 };
    if (take_census(&first, true, err) < 0)
        return -1;

    unsigned found = first.restless;
    if (!found && find_timer(&first))
        found |= ACTIVITY_TIMER;
    if (find_connection(&first))
        found |= ACTIVITY_CONNECTION;
    if (waits_any_disk_request())
        found |= ACTIVITY_DISK;
    if (!found && take_census(&second, true, err) < 0)
        return -1;
    if (!found && (second.restless || second.switches != first.switches ||
                   second.sleepers.len != first.sleepers.len || last_pid() != pid_before))
        found |= ACTIVITY_PROCESS;

    return answer(request, found, &first.culprit);
}

/* A process has the name of its first thread. */
static bool find_doubtful_sleeper(struct census *census)
{
    BUFFER_FOREACH (struct suspect, sleeper, &census->sleepers) {
        if (sleeper->thread == sleeper->process && !text_equal(sleeper->name, AGENT_RESTING_NAME)) {
            census->culprit = *sleeper;
            return true;
        }
    }
    return false;
}

/* Twice, since a process that is counted as resting may be woken by one that is counted later. */
int activity_report_roughly(struct request *request, const struct message *message,
                            struct error *err)
{
    for (int round = 0; round < 2; round++) {
        AUTO_CENSUS struct census census = { 0 };
        if (take_census(&census, false, err) < 0)
            return -1;
        if (census.restless || find_doubtful_sleeper(&census))
            return answer(request, census.restless ?: ACTIVITY_TIMER, &census.culprit);
    }
    return answer(request, 0, &(struct suspect){ 0 });
}
