/* Turns a command's spool into events for one client, and records how far it has got. */
#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "sandbox/outputs_internal.h"

#define SETTLE_TIMEOUT SECOND
#define DISK_RETRY_INTERVAL SECOND

struct output_reader *output_reader_new(struct command *command, uint64_t place, struct error *err)
{
    int wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wakeup < 0) {
        error_system(err, errno, "read a command's output");
        return NULL;
    }
    struct output_reader *reader = xmalloc(sizeof(*reader));
    *reader = (struct output_reader){
        .command = command,
        .wakeup = wakeup,
        .place = place,
        .next_place = place,
    };
    LIST_INSERT_HEAD(&command->readers, reader, link);
    return reader;
}

void output_readers_wake(struct command *command)
{
    struct output_reader *reader;
    LIST_FOREACH (reader, &command->readers, link) {
        if (reader->waiting)
            eventfd_write(reader->wakeup, 1);
        reader->waiting = false;
    }
}

/* A client whose socket is full has not seen the event, and its sender may wait for long. */
static bool is_about_to_finish_sending(const struct output_reader *reader, int64_t began_before)
{
    return reader->sending_since != 0 && reader->sending_since < began_before &&
           fd_wait(reader->client_fd, POLLOUT, 0) != 0;
}

static bool any_is_about_to_finish_sending(const struct outputs *outputs, int64_t began_before)
{
    const struct command *command;
    const struct output_reader *reader;
    TAILQ_FOREACH (command, &outputs->commands, link)
        LIST_FOREACH (reader, &command->readers, link)
            if (is_about_to_finish_sending(reader, began_before))
                return true;
    return false;
}

void output_readers_settle(struct outputs *outputs)
{
    int64_t start = clock_now();
    while (any_is_about_to_finish_sending(outputs, start) && clock_now() < start + SETTLE_TIMEOUT)
        condition_wait(&outputs->sent, &outputs->lock, deadline_in(MILLISECOND));
}

/* One event carries as many records of the same lane as follow each other in the block. */
static int gather_output(struct output_reader *reader, struct output_event *out, struct error *err)
{
    if (reader->records.len == 0 &&
        spool_read(&reader->command->spool, reader->next_place, &reader->records, err) < 0)
        return -1;
    out->kind = EVENT_OUTPUT;
    out->lane = spool_next_lane(&reader->records);
    buffer_clear(&reader->data);
    while (reader->records.len > 0 && spool_next_lane(&reader->records) == out->lane) {
        struct spool_piece piece = spool_next_piece(&reader->records, &reader->next_place);
        buffer_append(&reader->data, piece.data, piece.len);
    }
    return 0;
}

static int refusal(const struct command *command, struct error *err)
{
    if (!command->refusal)
        return error_set(err, ERROR_INTERNAL, "the sandbox did not start the command");
    *err = *command->refusal;
    return -1;
}

/* Returns 1 with an event, or 0 with the reader waiting, and then says if the disk holds it up. */
static int try_next(struct output_reader *reader, int client_fd, struct output_event *out,
                    bool *disk_failed, struct error *err)
{
    struct command *command = reader->command;
    LOCK(&command->outputs->lock);
    if (outputs_check_open(command->outputs, err) < 0)
        return -1;
    reader->status = command->spool.header.status;
    *out = (struct output_event){ .status = &reader->status, .data = &reader->data };

    if (!reader->greeted && reader->status.pid != 0) {
        reader->greeted = true;
        out->kind = EVENT_STARTED;
        return 1;
    }
    if (reader->next_place < command->spool.header.end) {
        if (gather_output(reader, out, err) < 0)
            return -1;
    } else if (command_is_running(command)) {
        reader->waiting = true;
        *disk_failed = command->disk_failed;
        command_resume(command);
        return 0;
    } else if (reader->greeted) {
        reader->ending = true;
        out->kind = EVENT_ENDED;
    } else {
        return refusal(command, err);
    }
    reader->sending_since = clock_now();
    reader->client_fd = client_fd;
    return 1;
}

/* Waits for the wakeup until the deadline, and fails if the client has gone. */
static int await(struct output_reader *reader, int client_fd, int64_t deadline, struct error *err)
{
    struct pollfd waits[] = {
        { .fd = client_fd, .events = POLLRDHUP },
        { .fd = reader->wakeup, .events = POLLIN },
    };
    if (TEMP_FAILURE_RETRY(poll(waits, ARRAY_LEN(waits), deadline_poll_timeout(deadline))) < 0)
        return error_system(err, errno, "wait for a command's output");
    if (waits[0].revents)
        return error_set(err, ERROR_DISCONNECTED, "the client has gone");
    eventfd_t count;
    if (waits[1].revents)
        eventfd_read(reader->wakeup, &count);
    return 0;
}

int output_reader_next(struct output_reader *reader, int client_fd, int64_t deadline,
                       struct output_event *out, struct error *err)
{
    /* The first turn only looks at the client: a write to one that has gone may still succeed. */
    for (int64_t until = 0;;) {
        if (await(reader, client_fd, until, err) < 0)
            return -1;
        bool disk_failed = false;
        int found = try_next(reader, client_fd, out, &disk_failed, err);
        if (found != 0)
            return found < 0 ? -1 : 0;
        if (clock_now() >= deadline)
            return error_set(err, ERROR_TIMEOUT, "the command has written nothing in time");
        until = disk_failed ? MIN(deadline, deadline_in(DISK_RETRY_INTERVAL)) : deadline;
    }
}

uint64_t output_reader_record(struct output_reader *reader)
{
    LOCK(&reader->command->outputs->lock);
    return reader->command->spool.header.status.record;
}

static void finish_sending(struct output_reader *reader)
{
    reader->sending_since = 0;
    pthread_cond_broadcast(&reader->command->outputs->sent);
    command_resume(reader->command);
}

void output_reader_delivered(struct output_reader *reader)
{
    struct command *command = reader->command;
    struct spool_header *header = &command->spool.header;
    LOCK(&command->outputs->lock);
    reader->place = reader->next_place;
    if (reader->place > header->delivered || (reader->ending && !header->exit_delivered)) {
        header->delivered = reader->place;
        header->exit_delivered = reader->ending;
        command_commit(command);
    }
    finish_sending(reader);
}

void output_reader_close(struct output_reader *reader)
{
    struct outputs *outputs = reader->command->outputs;
    LOCK(&outputs->lock);
    LIST_REMOVE(reader, link);
    finish_sending(reader);
    command_forget_if_refused(reader->command);
    close(reader->wakeup);
    buffer_free(&reader->records);
    buffer_free(&reader->data);
    free(reader);
}
