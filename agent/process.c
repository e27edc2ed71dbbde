/*
 * A process stays in the table until it has been reaped and its outputs have closed. Its spawn
 * request only carries the output, and may go first. Whatever changes either calls advance().
 */
#include "process.h"

#include <errno.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "oom.h"
#include "spawn.h"

/* Enough to empty the largest pipe that an ordinary user can make. */
#define DRAIN_CHUNK_LIMIT (1 * MiB / OUTPUT_CHUNK_LIMIT)

/* How a shell exits when what it ran last was sent SIGKILL. */
#define EXIT_AFTER_KILL (128 + SIGKILL)

struct output {
    struct source source;
    struct process *process;
    enum output_source kind;
};

/* The state of a REQUEST_INPUT. */
struct feeder {
    LIST_ENTRY(feeder) link;
    struct request *request;
    struct process *process; /* NULL once the input has closed */
};

struct process {
    TAILQ_ENTRY(process) link;
    pid_t pid;
    char *tag;
    struct buffer description; /* its REPLY_PROCESS */
    struct request *reader;    /* NULL once the host has left */
    struct output outputs[2];
    struct source input;
    LIST_HEAD(, feeder) feeders;
    struct timer lifetime;
    bool signalled;
    bool reaped;
    bool oom_victim;
    bool oom_witness; /* some process was killed for memory while it ran */
    int status;
};

TAILQ_HEAD(process_table, process);
static struct process_table processes = TAILQ_HEAD_INITIALIZER(processes);

static bool has_terminal(const struct process *process)
{
    return process->outputs[0].kind == OUTPUT_PTY;
}

static void close_input(struct process *process)
{
    source_close(&process->input);
    for (struct feeder *feeder; (feeder = LIST_FIRST(&process->feeders));) {
        LIST_REMOVE(feeder, link);
        feeder->process = NULL;
        request_wake(feeder->request);
    }
}

/* Passes one chunk on, and says whether there was one. */
static bool forward(struct output *output)
{
    static uint8_t chunk[OUTPUT_CHUNK_LIMIT];
    ssize_t n = read(output->source.fd, chunk, sizeof(chunk));
    if (n == 0 || (n < 0 && errno != EAGAIN))
        source_close(&output->source);
    if (n > 0 && output->process->reader) {
        struct message_writer reply = reply_begin(REPLY_OUTPUT);
        message_add_number(reply, FIELD_SOURCE, output->kind);
        message_add_bytes(reply, FIELD_DATA, chunk, n);
        reply_send(output->process->reader, reply);
    }
    return n > 0;
}

/* Passes on what the output holds now, and stops waiting for whoever else keeps it open. */
static void drain(struct output *output)
{
    for (size_t i = 0; i < DRAIN_CHUNK_LIMIT && output->source.fd >= 0; i++) {
        if (!forward(output))
            break;
    }
    source_close(&output->source);
}

void processes_note_oom_kill(pid_t victim)
{
    struct process *process;
    TAILQ_FOREACH (process, &processes, link) {
        process->oom_victim |= process->pid == victim;
        process->oom_witness = true;
    }
}

static bool ran_out_of_memory(const struct process *process)
{
    int status = process->status;
    bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    if (!killed && !(WIFEXITED(status) && WEXITSTATUS(status) == EXIT_AFTER_KILL))
        return false;
    oom_catch_up();
    return killed ? process->oom_victim : process->oom_witness;
}

static void send_exit(const struct process *process)
{
    int status = process->status;
    struct message_writer reply = reply_begin(REPLY_EXIT);
    if (ran_out_of_memory(process))
        message_add_number(reply, FIELD_OUT_OF_MEMORY, true);
    if (WIFSIGNALED(status)) {
        message_add_number(reply, FIELD_SIGNAL, WTERMSIG(status));
        message_add_number(reply, FIELD_CORE_DUMPED, WCOREDUMP(status) != 0);
    } else {
        message_add_number(reply, FIELD_EXIT_CODE, WEXITSTATUS(status));
    }
    reply_send(process->reader, reply);
}

static void retire(struct process *process)
{
    if (process->reader) {
        send_exit(process);
        process->reader->state = NULL;
        request_wake(process->reader);
    }
    close_input(process);
    timer_cancel(&process->lifetime);
    TAILQ_REMOVE(&processes, process, link);
    buffer_free(&process->description);
    free(process->tag);
    free(process);
}

/* May free the process. */
static void advance(struct process *process)
{
    bool has_room = !process->reader || wire_stream_room(process->reader->stream);
    bool any_open = false;
    for (size_t i = 0; i < ARRAY_LEN(process->outputs); i++) {
        struct output *output = &process->outputs[i];
        if (process->reaped && process->signalled)
            drain(output);
        source_wait_for(&output->source, has_room ? EPOLLIN : 0);
        any_open |= output->source.fd >= 0;
    }
    if (process->reaped && !any_open)
        retire(process);
}

static void on_output(struct source *source)
{
    struct output *output = CONTAINER_OF(source, struct output, source);
    forward(output);
    advance(output->process);
}

static void on_input_room(struct source *source)
{
    struct process *process = CONTAINER_OF(source, struct process, input);
    source_wait_for(source, 0);
    struct feeder *feeder;
    LIST_FOREACH (feeder, &process->feeders, link)
        request_wake(feeder->request);
}

/* Once it is reaped, the pid may be another's. May free the process. */
static void send_signal(struct process *process, int number)
{
    if (!process->reaped)
        kill(process->pid, number);
    process->signalled = true;
    advance(process);
}

static void on_lifetime_over(struct timer *timer)
{
    send_signal(CONTAINER_OF(timer, struct process, lifetime), SIGKILL);
}

/* The newest with this pid, or else this tag. */
static struct process *find(uint64_t pid, const char *tag)
{
    struct process *process = TAILQ_LAST(&processes, process_table);
    for (; process; process = TAILQ_PREV(process, process_table, link)) {
        if (pid ? (uint64_t)process->pid == pid : process->tag && text_equal(process->tag, tag))
            break;
    }
    return process;
}

static void reap(struct source *source)
{
    struct signalfd_siginfo pending;
    if (read(source->fd, &pending, sizeof(pending)) < 0)
        return;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        struct process *process = find(pid, "");
        if (process && !process->reaped && !WIFSTOPPED(status)) {
            process->reaped = true;
            process->status = status;
            advance(process);
        }
    }
}

int processes_init(struct error *err)
{
    static struct source reaper = { .ready = reap };
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    reaper.fd = signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC);
    if (reaper.fd < 0)
        return error_system(err, errno, "listen for ended children");
    source_wait_for(&reaper, EPOLLIN);
    return spawn_init(err);
}

void processes_kill_all(void)
{
    struct process *process;
    TAILQ_FOREACH (process, &processes, link)
        kill(-process->pid, SIGKILL);
}

static int step_reader(struct request *request, struct error *err)
{
    if (request->state)
        advance(request->state);
    return request->state ? PROGRESS_WAIT : PROGRESS_DONE;
}

static void release_reader(void *state)
{
    struct process *process = state;
    if (process) {
        process->reader = NULL;
        advance(process);
    }
}

static void describe(struct process *process, const struct message *message)
{
    static const uint8_t as_given[] = { FIELD_TAG, FIELD_COMMAND, FIELD_ARGUMENT, FIELD_VARIABLE,
                                        FIELD_PATH };
    struct message_writer writer = message_begin(&process->description, REPLY_PROCESS);
    message_add_number(writer, FIELD_PID, process->pid);
    message_add_number(writer, FIELD_STREAM, wire_stream_id(process->reader->stream));
    message_add_number(writer, FIELD_PTY, has_terminal(process));
    for (size_t i = 0; i < ARRAY_LEN(as_given); i++) {
        size_t cursor = 0;
        for (const char *text; (text = message_next_text(message, as_given[i], &cursor));)
            message_add_text(writer, as_given[i], text);
    }
}

int process_spawn(struct request *request, const struct message *message, struct error *err)
{
    static const struct job job = { .step = step_reader, .release = release_reader };
    /* Its description, which adds a few numbers, has to fit a message too. */
    if (message->len > MESSAGE_SIZE_LIMIT - KiB)
        return error_set(err, ERROR_TOO_LARGE, "the command and its variables are too long");
    struct child child;
    if (spawn(message, &child, err) < 0)
        return -1;

    const char *tag = message_text(message, FIELD_TAG, NULL);
    enum output_source first = message_flag(message, FIELD_PTY) ? OUTPUT_PTY : OUTPUT_STDOUT;
    struct process *process = xmalloc(sizeof(*process));
    *process = (struct process){
        .pid = child.pid,
        .tag = tag ? xstrdup(tag) : NULL,
        .reader = request,
        .outputs = { { { .fd = child.output, .ready = on_output }, process, first },
                     { { .fd = child.errors, .ready = on_output }, process, OUTPUT_STDERR } },
        .input = { .fd = child.input, .ready = on_input_room },
        .lifetime = { .fire = on_lifetime_over },
    };
    describe(process, message);
    TAILQ_INSERT_TAIL(&processes, process, link);
    uint64_t lifetime = message_number(message, FIELD_LIFETIME, 0);
    if (lifetime && lifetime < NEVER / 2)
        timer_set(&process->lifetime, deadline_in((int64_t)lifetime));

    struct message_writer reply = reply_begin(REPLY_STARTED);
    message_add_number(reply, FIELD_PID, process->pid);
    reply_send(request, reply);
    return request_continue(request, &job, process);
}

int process_list(struct request *request, const struct message *message, struct error *err)
{
    struct process *process;
    TAILQ_FOREACH (process, &processes, link)
        wire_stream_write(request->stream, process->description.data, process->description.len);
    return reply_done(request);
}

static struct process *choose(const struct message *message, struct error *err)
{
    uint64_t pid = message_number(message, FIELD_PID, 0);
    const char *tag = message_text(message, FIELD_TAG, "");
    struct process *process = find(pid, tag);
    if (!process && pid)
        error_fill(err, ERROR_NOT_FOUND, "process with pid %ju not found", (uintmax_t)pid);
    else if (!process)
        error_fill(err, ERROR_NOT_FOUND, "process with tag %.512s not found", tag);
    return process;
}

static int step_feeder(struct request *request, struct error *err)
{
    struct feeder *feeder = request->state;
    const uint8_t *data;
    for (size_t len; (len = wire_stream_peek(request->stream, &data));) {
        if (!feeder->process)
            return error_set(err, ERROR_INTERNAL, "the process's input has closed");
        ssize_t n = write(feeder->process->input.fd, data, len);
        if (n < 0 && errno != EAGAIN)
            return error_system(err, errno, "write to the process's input");
        /* A terminal that nobody holds reports a hang-up for ever, and never has room. */
        if (n < 0 && has_terminal(feeder->process) && feeder->process->outputs[0].source.fd < 0)
            return error_set(err, ERROR_INTERNAL, "the process has closed its terminal");
        if (n < 0) {
            source_wait_for(&feeder->process->input, EPOLLOUT);
            return PROGRESS_WAIT;
        }
        wire_stream_consume(request->stream, n);
    }
    return wire_stream_ended(request->stream) ? reply_done(request) : PROGRESS_WAIT;
}

static void release_feeder(void *state)
{
    struct feeder *feeder = state;
    if (feeder->process)
        LIST_REMOVE(feeder, link);
    free(feeder);
}

static int require_terminal(const struct process *process, bool wanted, struct error *err)
{
    if (has_terminal(process) == wanted)
        return 0;
    return error_set(err, ERROR_INTERNAL, "process %d has %s", process->pid,
                     wanted ? "no terminal" : "a terminal, and no stdin apart from it");
}

int process_input(struct request *request, const struct message *message, struct error *err)
{
    static const struct job job = { .step = step_feeder, .release = release_feeder };
    struct process *process = choose(message, err);
    if (!process || require_terminal(process, message_flag(message, FIELD_PTY), err) < 0)
        return -1;
    if (process->input.fd < 0)
        return error_set(err, ERROR_INTERNAL, "the stdin of process %d is not enabled or is closed",
                         process->pid);

    struct feeder *feeder = xmalloc(sizeof(*feeder));
    *feeder = (struct feeder){ .request = request, .process = process };
    LIST_INSERT_HEAD(&process->feeders, feeder, link);
    return request_continue(request, &job, feeder);
}

int process_close_stdin(struct request *request, const struct message *message, struct error *err)
{
    struct process *process = choose(message, err);
    if (!process || require_terminal(process, false, err) < 0)
        return -1;
    close_input(process);
    return reply_done(request);
}

int process_signal(struct request *request, const struct message *message, struct error *err)
{
    uint64_t number = message_number(message, FIELD_SIGNAL, 0);
    if (number == 0 || number >= NSIG)
        return error_set(err, ERROR_INVALID, "there is no signal %ju", (uintmax_t)number);
    struct process *process = choose(message, err);
    if (!process)
        return -1;
    send_signal(process, (int)number);
    return reply_done(request);
}

int process_resize(struct request *request, const struct message *message, struct error *err)
{
    struct process *process = choose(message, err);
    if (!process || require_terminal(process, true, err) < 0 ||
        terminal_resize(process->input.fd, message, err) < 0)
        return -1;
    return reply_done(request);
}
