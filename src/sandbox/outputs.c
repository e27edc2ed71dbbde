/*
 * Each command's stream runs into a sink, which takes whole messages only and only once they are in
 * the spool. What it has not taken stays with the agent, so a killed server and a fork alike adopt
 * the stream at the spool's offset, with no message split between the two.
 *
 * Output that an attached reader still needs is never dropped: the sink takes nothing, and the
 * command blocks. A failed write to the host's disk has the same effect.
 */
#include "sandbox/outputs.h"

#include <dirent.h>
#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "sandbox/outputs_internal.h"

/* A message is taken whole, so it must fit the stream's window with room to spare. */
#define REPLY_SIZE_LIMIT (2 * OUTPUT_CHUNK_LIMIT)

static struct command *command_new(struct outputs *outputs)
{
    struct command *command = xcalloc(1, sizeof(*command));
    command->outputs = outputs;
    TAILQ_INSERT_TAIL(&outputs->commands, command, link);
    outputs->count++;
    return command;
}

static void command_free(struct command *command)
{
    TAILQ_REMOVE(&command->outputs->commands, command, link);
    command->outputs->count--;
    spool_free(&command->spool);
    free(command->refusal);
    free(command);
}

static void command_forget(struct command *command)
{
    if (!command->outputs->ended)
        unlink(command->spool.path);
    command_free(command);
}

static bool command_is_unused(const struct command *command)
{
    return !command->stream && LIST_EMPTY(&command->readers);
}

static bool command_was_refused(const struct command *command)
{
    return command->spool.header.status.pid == 0 && !command_is_running(command);
}

void command_forget_if_refused(struct command *command)
{
    if (command_was_refused(command) && command_is_unused(command))
        command_forget(command);
}

/* If this fails, the next commit makes up for it, and until then only a restart would notice. */
void command_commit(struct command *command)
{
    struct error err;
    if (!command->outputs->ended && spool_commit(&command->spool, &err) < 0)
        log_warn("%s", err.message);
}

void command_resume(struct command *command)
{
    if (command->held_up && command->stream)
        channel_retry_sink(command->stream);
    command->held_up = false;
}

int outputs_check_open(const struct outputs *outputs, struct error *err)
{
    return outputs->ended ? error_set(err, ERROR_SANDBOX_GONE, "the sandbox has ended") : 0;
}

/* Limits */

static uint64_t first_needed_place(const struct command *command)
{
    uint64_t place = command->spool.header.end;
    const struct output_reader *reader;
    LIST_FOREACH (reader, &command->readers, link)
        place = MIN(place, reader->place);
    return place;
}

/* Drops up to excess bytes, in whole blocks, and returns what is still too much. */
static uint64_t drop_oldest_output(struct outputs *outputs, bool of_running, uint64_t excess)
{
    struct command *command;
    TAILQ_FOREACH (command, &outputs->commands, link) {
        if (excess == 0 || command_is_running(command) != of_running)
            continue;
        uint64_t start = command->spool.header.start;
        uint64_t place = MIN(start + excess + SPOOL_BLOCK - 1, first_needed_place(command));
        struct error err;
        if (spool_trim(&command->spool, place, &err) < 0)
            log_warn("%s", err.message);
        excess -= MIN(excess, command->spool.header.start - start);
    }
    return excess;
}

static bool make_room_for_output(struct command *command, const struct spool_batch *batch)
{
    struct outputs *outputs = command->outputs;
    uint64_t start = spool_batch_start(batch);
    if (start > first_needed_place(command))
        return false;

    uint64_t total = batch->header.end - start;
    const struct command *other;
    TAILQ_FOREACH (other, &outputs->commands, link)
        total += other == command ? 0 : spool_size(&other->spool);
    if (total <= OUTPUTS_SIZE_LIMIT)
        return true;
    uint64_t excess = drop_oldest_output(outputs, false, total - OUTPUTS_SIZE_LIMIT);
    excess = drop_oldest_output(outputs, true, excess);

    /* The slow readers of other commands must not stall one whose own readers keep up. */
    return excess == 0 || first_needed_place(command) == command->spool.header.end;
}

static int make_room_for_command(struct outputs *outputs, struct error *err)
{
    if (outputs->count < OUTPUTS_COMMAND_LIMIT)
        return 0;
    struct command *command;
    TAILQ_FOREACH (command, &outputs->commands, link) {
        if (command_is_unused(command)) {
            command_forget(command);
            return 0;
        }
    }
    return error_set(err, ERROR_EXHAUSTED, "the sandbox is running %d commands, which is the limit",
                     OUTPUTS_COMMAND_LIMIT);
}

/* The sink */

static void tell_end(const struct command *command)
{
    const struct outputs *outputs = command->outputs;
    if (outputs->tell_end && command->spool.header.status.record)
        outputs->tell_end(outputs->tell_context, &command->spool, command->refusal);
}

static void mark_ended(struct command_status *status, enum command_state state)
{
    status->state = state;
    status->ended_at = clock_wall();
}

static void apply_reply(struct command *command, struct spool_batch *batch,
                        const struct message *reply)
{
    struct command_status *status = &batch->header.status;
    if (reply->type == REPLY_STARTED && status->pid == 0) {
        status->pid = message_number(reply, FIELD_PID, 0) & INT32_MAX;
    } else if (reply->type == REPLY_OUTPUT && status->pid != 0) {
        size_t len;
        const uint8_t *data = message_bytes(reply, FIELD_DATA, &len);
        bool is_stderr = message_number(reply, FIELD_SOURCE, 0) == OUTPUT_STDERR;
        spool_batch_add(batch, is_stderr ? LANE_STDERR : LANE_STDOUT, data, len);
    } else if (reply->type == REPLY_EXIT) {
        uint8_t signal = message_number(reply, FIELD_SIGNAL, 0);
        mark_ended(status, signal ? COMMAND_KILLED : COMMAND_EXITED);
        status->result = signal ? signal : message_number(reply, FIELD_EXIT_CODE, 0);
        status->dumped_core = message_flag(reply, FIELD_CORE_DUMPED);
        status->out_of_memory = message_flag(reply, FIELD_OUT_OF_MEMORY);
    } else if (reply->type == REPLY_ERROR) {
        mark_ended(status, COMMAND_LOST);
        command->refusal = xreallocarray(command->refusal, 1, sizeof(*command->refusal));
        protocol_read_error(reply, command->refusal);
    }
}

/* Returns how many bytes the batch accounts for. After the command's end, that is all of them. */
static size_t apply_replies(struct command *command, struct spool_batch *batch, const uint8_t *data,
                            size_t len)
{
    for (size_t used = 0; batch->header.status.state == COMMAND_RUNNING;) {
        struct error ignored;
        struct message reply;
        ssize_t size = message_parse(data + used, len - used, &reply, &ignored);
        if (size < 0 || (size == 0 && len - used > REPLY_SIZE_LIMIT))
            mark_ended(&batch->header.status, COMMAND_LOST);
        else if (size == 0)
            return used;
        else
            apply_reply(command, batch, &reply);
        used += MAX(size, 0);
    }
    return len;
}

static bool store_batch(struct command *command, const struct spool_batch *batch)
{
    if (batch->records.len > 0 && !make_room_for_output(command, batch))
        return false;
    struct error err;
    bool stored = spool_append(&command->spool, batch, &err) == 0;
    if (!stored && !command->disk_failed)
        log_warn("a command waits until its output can be kept: %s", err.message);
    if (stored || !command->disk_failed)
        output_readers_wake(command);
    command->disk_failed = !stored;
    return stored;
}

static size_t sink_take(void *context, const uint8_t *data, size_t len)
{
    struct command *command = context;
    LOCK(&command->outputs->lock);
    if (command->outputs->ended || !command_is_running(command))
        return len;

    struct spool_batch batch = { .header = command->spool.header };
    size_t used = apply_replies(command, &batch, data, len);
    batch.header.stream_offset += used;
    command->held_up = used > 0 && !store_batch(command, &batch);
    buffer_free(&batch.records);
    if (!command_is_running(command))
        tell_end(command);
    return command->held_up ? 0 : used;
}

/* Gives the stream, which is to be closed without the lock. */
static struct channel_stream *retire(struct command *command)
{
    LOCK(&command->outputs->lock);
    struct channel_stream *stream = take_pointer(&command->stream);
    if (command_is_running(command) && !command->outputs->ended) {
        mark_ended(&command->spool.header.status, COMMAND_LOST);
        command_commit(command);
        tell_end(command);
    }
    output_readers_wake(command);
    command_forget_if_refused(command);
    return stream;
}

static void sink_finish(void *context, const struct error *failure)
{
    channel_close(retire(context));
}

static const struct channel_sink spool_sink = { .take = sink_take, .finish = sink_finish };

/* Opening and saving */

static int adopt(struct command *command, struct error *err)
{
    const struct spool_header *header = &command->spool.header;
    if (!command_is_running(command)) {
        command_forget_if_refused(command);
        return 0;
    }
    command->stream =
        channel_adopt(command->outputs->channel, header->stream_id, header->stream_offset, err);
    if (!command->stream)
        return -1;
    channel_set_sink(command->stream, &spool_sink, command);
    return 0;
}

static int is_spool(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* A spool that cannot be taken up costs its command's output, not the sandbox. */
static void load_command(struct outputs *outputs, const char *name)
{
    struct error err;
    struct command *command = command_new(outputs);
    if (spool_load(&command->spool, outputs->folder, name, &err) < 0 || adopt(command, &err) < 0) {
        log_warn("the output of a command is lost: %s", err.message);
        command_forget(command);
    }
}

static int load_folder(struct outputs *outputs, struct error *err)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(outputs->folder, &entries, is_spool, versionsort);
    if (count < 0 && errno != ENOENT)
        return error_system(err, errno, "list %s", outputs->folder);
    for (int i = 0; i < count; i++) {
        load_command(outputs, entries[i]->d_name);
        free(entries[i]);
    }
    return 0;
}

static int restore_saved(struct outputs *outputs, const struct buffer *saved, struct error *err)
{
    if (remove_tree(outputs->folder, err) < 0)
        return -1;
    for (size_t used = 0; used < saved->len;) {
        struct command *command = command_new(outputs);
        ssize_t size = spool_import(&command->spool, outputs->folder, saved->data + used,
                                    saved->len - used, err);
        if (size < 0 || adopt(command, err) < 0)
            return -1;
        used += size;
    }
    return 0;
}

struct outputs *outputs_open(struct channel *channel, const char *folder,
                             const struct buffer *saved, struct error *err)
{
    struct outputs *outputs = xcalloc(1, sizeof(*outputs));
    outputs->channel = channel;
    outputs->folder = xstrdup(folder);
    TAILQ_INIT(&outputs->commands);
    if ((saved ? restore_saved(outputs, saved, err) : load_folder(outputs, err)) < 0) {
        outputs_free(outputs);
        return NULL;
    }
    return outputs;
}

void outputs_free(struct outputs *outputs)
{
    for (struct command *command = TAILQ_FIRST(&outputs->commands), *next; command;
         command = next) {
        next = TAILQ_NEXT(command, link);
        command_free(command);
    }
    free(outputs->folder);
    free(outputs);
}

static uint64_t undelivered_size(const struct command *command)
{
    const struct spool_header *header = &command->spool.header;
    return header->end - MAX(header->start, header->delivered);
}

static bool is_worth_saving(const struct command *command)
{
    return !command->spool.header.exit_delivered && !command_was_refused(command);
}

int outputs_save(struct outputs *outputs, struct buffer *out, struct error *err)
{
    LOCK(&outputs->lock);
    output_readers_settle(outputs);
    if (outputs_check_open(outputs, err) < 0)
        return -1;

    /* Newer commands have the first claim on the limit. */
    uint64_t claimed = 0;
    const struct command *command;
    TAILQ_FOREACH (command, &outputs->commands, link)
        claimed += is_worth_saving(command) ? undelivered_size(command) : 0;
    TAILQ_FOREACH (command, &outputs->commands, link) {
        if (!is_worth_saving(command))
            continue;
        claimed -= undelivered_size(command);
        uint64_t limit = OUTPUTS_SAVE_LIMIT - MIN(claimed, OUTPUTS_SAVE_LIMIT);
        if (spool_export(&command->spool, limit, out, err) < 0)
            return -1;
    }
    return 0;
}

void outputs_on_end(struct outputs *outputs, command_end_fn *tell, void *context)
{
    LOCK(&outputs->lock);
    outputs->tell_end = tell;
    outputs->tell_context = context;
}

void outputs_each_unseen_end(struct outputs *outputs, command_end_fn *tell, void *context)
{
    LOCK(&outputs->lock);
    const struct command *command;
    TAILQ_FOREACH (command, &outputs->commands, link)
        if (command->spool.header.status.record && !command_is_running(command) &&
            is_worth_saving(command))
            tell(context, &command->spool, NULL);
}

void outputs_interrupt(struct outputs *outputs)
{
    LOCK(&outputs->lock);
    const struct command *command;
    TAILQ_FOREACH (command, &outputs->commands, link)
        if (command_is_running(command))
            tell_end(command);
    outputs->tell_end = NULL;
}

void outputs_end(struct outputs *outputs)
{
    LOCK(&outputs->lock);
    outputs->ended = true;
    struct command *command;
    TAILQ_FOREACH (command, &outputs->commands, link)
        output_readers_wake(command);
}

void outputs_retry(struct outputs *outputs)
{
    LOCK(&outputs->lock);
    struct command *command;
    TAILQ_FOREACH (command, &outputs->commands, link)
        if (command->disk_failed)
            command_resume(command);
}

/* Starting and finding */

static struct command *find_by_key(struct outputs *outputs, const char *key)
{
    struct command *command;
    TAILQ_FOREACH (command, &outputs->commands, link)
        if (text_equal(command->spool.header.idempotency_key, key) && !command_was_refused(command))
            return command;
    return NULL;
}

static struct output_reader *repeat(struct command *first, const struct output_request *request,
                                    struct error *err)
{
    if (first->spool.header.request_digest == request->digest)
        return output_reader_new(first, first->spool.header.start, err);
    error_set(err, ERROR_CONFLICT, "the idempotency key '%s' was used for a different command",
              request->idempotency_key);
    return NULL;
}

/* Takes *stream if it adds a command. */
static struct output_reader *enlist(struct outputs *outputs, const struct output_request *request,
                                    struct channel_stream **stream, struct error *err)
{
    LOCK(&outputs->lock);
    if (outputs_check_open(outputs, err) < 0)
        return NULL;
    const char *key = request->idempotency_key;
    struct command *first = key ? find_by_key(outputs, key) : NULL;
    if (first)
        return repeat(first, request, err);
    if (make_room_for_command(outputs, err) < 0)
        return NULL;

    struct spool_header header = {
        .stream_id = channel_stream_id(*stream),
        .request_digest = request->digest,
        .status = { .has_terminal = request->has_terminal,
                    .started_at = clock_wall(),
                    .record = request->record },
    };
    TEXT_COPY(header.idempotency_key, key ? key : "");
    TEXT_COPY(header.status.tag, request->tag ? request->tag : "");

    struct command *command = command_new(outputs);
    struct output_reader *reader = NULL;
    if (spool_create(&command->spool, outputs->folder, &header, err) == 0)
        reader = output_reader_new(command, 0, err);
    if (reader)
        command->stream = take_pointer(stream);
    else
        command_forget(command);
    return reader;
}

struct output_reader *outputs_start(struct outputs *outputs, const struct output_request *request,
                                    int64_t deadline, struct error *err)
{
    struct channel_stream *stream = channel_open(outputs->channel, deadline, err);
    if (!stream)
        return NULL;
    AUTO_STREAM struct channel_stream *unused = stream;

    /* The spool comes first, so that no process can run without one. */
    struct output_reader *reader = enlist(outputs, request, &unused, err);
    if (unused)
        return reader;
    if (channel_write(stream, request->spawn->data, request->spawn->len, true, request->client_fd,
                      deadline, err) < 0) {
        channel_close(retire(reader->command));
        output_reader_close(reader);
        return NULL;
    }
    channel_set_sink(stream, &spool_sink, reader->command);
    return reader;
}

int command_not_found(const struct command_selector *selector, struct error *err)
{
    if (selector->tag)
        return error_set(err, ERROR_NOT_FOUND, "process with tag %s not found", selector->tag);
    return error_set(err, ERROR_NOT_FOUND, "process with pid %u not found", selector->pid);
}

static bool is_selected(const struct command *command, const struct command_selector *selector)
{
    const struct command_status *status = &command->spool.header.status;
    if (status->pid == 0)
        return false;
    if (selector->tag)
        return *status->tag && text_equal(status->tag, selector->tag);
    return status->pid == selector->pid;
}

static struct command *find(struct outputs *outputs, const struct command_selector *selector,
                            struct error *err)
{
    if (outputs_check_open(outputs, err) < 0)
        return NULL;
    struct command *found = NULL;
    struct command *command;
    TAILQ_FOREACH (command, &outputs->commands, link)
        if (is_selected(command, selector) &&
            (!found || command_is_running(command) || !command_is_running(found)))
            found = command;
    if (!found)
        command_not_found(selector, err);
    return found;
}

struct output_reader *outputs_attach(struct outputs *outputs,
                                     const struct command_selector *selector, struct error *err)
{
    LOCK(&outputs->lock);
    output_readers_settle(outputs);
    struct command *command = find(outputs, selector, err);
    if (!command)
        return NULL;
    return output_reader_new(command, command->spool.header.end - undelivered_size(command), err);
}

int outputs_status(struct outputs *outputs, const struct command_selector *selector,
                   struct command_status *out, struct error *err)
{
    LOCK(&outputs->lock);
    const struct command *command = find(outputs, selector, err);
    if (!command)
        return -1;
    *out = command->spool.header.status;
    return 0;
}

void outputs_each(struct outputs *outputs,
                  void (*visit)(void *context, const struct command_status *status), void *context)
{
    LOCK(&outputs->lock);
    const struct command *command;
    TAILQ_FOREACH (command, &outputs->commands, link)
        if (command->spool.header.status.pid != 0)
            visit(context, &command->spool.header.status);
}

int outputs_slice(struct outputs *outputs, const struct command_selector *selector,
                  struct output_slice *slice, struct error *err)
{
    LOCK(&outputs->lock);
    const struct command *command = find(outputs, selector, err);
    if (!command)
        return -1;
    slice->status = command->spool.header.status;
    return spool_copy_lane(&command->spool, slice->lane, &slice->offset, slice->limit, slice->data,
                           err);
}
