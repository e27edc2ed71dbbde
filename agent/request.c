#include "request.h"

#include <errno.h>

#include "base/memory.h"

static struct buffer outbox;

struct message_writer reply_begin(enum reply_type type)
{
    buffer_clear(&outbox);
    return message_begin(&outbox, type);
}

void reply_send(struct request *request, struct message_writer reply)
{
    wire_stream_write(request->stream, reply.out->data, reply.out->len);
}

int reply_done(struct request *request)
{
    reply_send(request, reply_begin(REPLY_DONE));
    return PROGRESS_DONE;
}

/* The paths are the client's, so most failures of a system call are not the agent's fault. */
static enum error_kind kind_of_errno(int errnum)
{
    switch (errnum) {
    case ENOENT:
        return ERROR_NOT_FOUND;
    case EEXIST:
    case ENOTEMPTY:
        return ERROR_EXISTS;
    case EINVAL:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ENOTDIR:
    case EXDEV:
        return ERROR_INVALID;
    case E2BIG:
    case EFBIG:
        return ERROR_TOO_LARGE;
    case EAGAIN:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return ERROR_EXHAUSTED;
    default:
        return ERROR_INTERNAL;
    }
}

static void reply_error(struct request *request, struct error *error)
{
    if (error->kind == ERROR_INTERNAL)
        error->kind = kind_of_errno(error->errnum);
    buffer_clear(&outbox);
    protocol_add_error(&outbox, error);
    wire_stream_write(request->stream, outbox.data, outbox.len);
}

void request_end_output(struct request *request)
{
    if (!request->ended)
        wire_stream_end(request->stream);
    request->ended = true;
}

static void request_free(struct request *request, bool broken)
{
    if (broken) {
        wire_stream_reset(request->stream);
    } else {
        request_end_output(request);
        wire_stream_close(request->stream);
    }
    if (request->job && request->job->release)
        request->job->release(request->state);
    else
        free(request->state);
    source_close(&request->source);
    timer_cancel(&request->wake);
    buffer_free(&request->message);
    free(request);
}

static void settle(struct request *request, int progress, struct error *failure)
{
    if (progress < 0)
        reply_error(request, failure);
    if (progress == PROGRESS_MORE)
        request_wake(request);
    else if (progress != PROGRESS_WAIT)
        request_free(request, progress == PROGRESS_BROKEN);
}

static void step(struct request *request)
{
    struct error err;
    bool cancelled = wire_stream_abandoned(request->stream) && !request->job->outlives_host;
    settle(request, cancelled ? PROGRESS_BROKEN : request->job->step(request, &err), &err);
}

static void step_on_source(struct source *source)
{
    step(CONTAINER_OF(source, struct request, source));
}

static void step_on_timer(struct timer *timer)
{
    step(CONTAINER_OF(timer, struct request, wake));
}

void request_wake(struct request *request)
{
    request_wake_at(request, 0);
}

void request_wake_at(struct request *request, int64_t when)
{
    timer_set(&request->wake, when);
}

int request_continue(struct request *request, const struct job *job, void *state)
{
    request->job = job;
    request->state = state;
    return PROGRESS_WAIT;
}

/* Takes from the stream until the request has size bytes, and says whether it does. */
static bool gather(struct request *request, size_t size)
{
    if (request->message.len >= size)
        return true;
    const uint8_t *data;
    size_t len = wire_stream_peek(request->stream, &data);
    len = MIN(len, size - request->message.len);
    buffer_append(&request->message, data, len);
    wire_stream_consume(request->stream, len);
    return request->message.len == size;
}

/* A message may be longer than the stream's window, so it is collected aside. */
static int begin(struct request *request, request_handler *dispatch, struct error *err)
{
    if (wire_stream_abandoned(request->stream))
        return PROGRESS_BROKEN;

    ssize_t size = MESSAGE_HEADER_SIZE;
    if (gather(request, size))
        size = message_size(request->message.data, err);
    if (size < 0)
        return -1;
    if (!gather(request, size)) {
        if (wire_stream_ended(request->stream))
            return error_set(err, ERROR_INVALID, "the request is cut short");
        return PROGRESS_WAIT;
    }

    struct message message;
    if (message_parse(request->message.data, size, &message, err) < 0)
        return -1;
    int progress = dispatch(request, &message, err);
    buffer_free(&request->message);
    return progress == PROGRESS_WAIT ? request->job->step(request, err) : progress;
}

void request_serve(struct wire_stream *stream, request_handler *dispatch)
{
    struct request *request = wire_stream_owner(stream);
    if (!request) {
        request = xmalloc(sizeof(*request));
        *request = (struct request){
            .stream = stream,
            .source = { .fd = -1, .ready = step_on_source },
            .wake = { .fire = step_on_timer },
        };
        wire_stream_set_owner(stream, request);
    }

    struct error err;
    if (request->job)
        step(request);
    else
        settle(request, begin(request, dispatch, &err), &err);
}
