#include "sandbox/errand.h"

#include <errno.h>

#include "sandbox/outputs.h"

#define WRITE_SIZE (64 * KiB)

/* A file of 64 KiB fits with its reply, and malloc() does not map so little on its own. */
#define READ_SIZE (96 * KiB)

static int64_t step_deadline(const struct errand *errand)
{
    return errand->deadline ? errand->deadline : deadline_in(ERRAND_TIMEOUT);
}

struct message_writer errand_begin(struct errand *errand, struct guest *guest, int client_fd,
                                   enum request_type type)
{
    *errand = (struct errand){ .guest = guest, .client_fd = client_fd };
    outputs_retry(guest_outputs(guest));
    return message_begin(&errand->out, type);
}

int errand_check_size(const struct buffer *request, struct error *err)
{
    if (message_size(request->data, err) < 0)
        return error_set(err, ERROR_INVALID, "the request takes more than %d MiB",
                         (int)(MESSAGE_SIZE_LIMIT / MiB));
    return 0;
}

static int unexpected_end(struct error *err)
{
    return error_set(err, ERROR_INTERNAL, "the sandbox's agent broke off its answer");
}

/* By the agent, as opposed to a client that has hung up. */
static bool was_dropped(const struct error *err)
{
    return err->kind == ERROR_DISCONNECTED && err->errnum != ECANCELED;
}

static ssize_t fill(struct errand *errand, int64_t deadline, struct error *err)
{
    ssize_t len = channel_read(errand->stream, buffer_reserve(&errand->in, READ_SIZE), READ_SIZE,
                               errand->client_fd, deadline, err);
    if (len < 0)
        return was_dropped(err) ? unexpected_end(err) : -1;
    buffer_commit(&errand->in, len);
    return len;
}

/* Anyone may have a public port dialled, so the answer to that must not be able to grow large. */
static size_t size_limit(enum reply_type type)
{
    return type == REPLY_DONE ? 64 * KiB : MESSAGE_SIZE_LIMIT;
}

int errand_next(struct errand *errand, enum reply_type type, struct message *reply,
                struct error *err)
{
    int64_t deadline = step_deadline(errand);
    for (;;) {
        ssize_t size = message_parse(errand->in.data, errand->in.len, reply, err);
        if (size < 0)
            return error_set(err, ERROR_INTERNAL, "the sandbox's agent sent %s", err->message);
        if (size == 0 && errand->in.len > size_limit(type))
            return error_set(err, ERROR_INTERNAL, "the sandbox's agent sent too long a reply");
        if (size == 0) {
            ssize_t len = fill(errand, deadline, err);
            if (len <= 0)
                return len < 0 ? -1 : unexpected_end(err);
            continue;
        }
        buffer_consume(&errand->in, size);
        if (reply->type == REPLY_ERROR)
            return protocol_read_error(reply, err);
        if (reply->type == type || type == REPLY_ANY || reply->type == REPLY_DONE)
            return reply->type == type || reply->type != REPLY_DONE;
        if (clock_now() >= deadline)
            return error_set(err, ERROR_TIMEOUT, "the sandbox did not answer in time");
    }
}

static int flush(struct errand *errand, bool end, struct error *err)
{
    int64_t deadline = step_deadline(errand);
    if (!errand->stream) {
        if (errand_check_size(&errand->out, err) < 0)
            return -1;
        errand->stream = channel_open(guest_channel(errand->guest), deadline, err);
        if (!errand->stream)
            return -1;
    }
    int result = channel_write(errand->stream, errand->out.data, errand->out.len, end,
                               errand->client_fd, deadline, err);
    buffer_clear(&errand->out);
    if (result == 0 || !was_dropped(err))
        return result;

    struct message reason;
    return errand_next(errand, REPLY_ERROR, &reason, err) < 0 ? -1 : unexpected_end(err);
}

int errand_write(struct errand *errand, const void *data, size_t len, struct error *err)
{
    if (errand->out.len >= WRITE_SIZE && flush(errand, false, err) < 0)
        return -1;
    buffer_append(&errand->out, data, len);
    return 0;
}

int errand_flush(struct errand *errand, struct error *err)
{
    return flush(errand, false, err);
}

int errand_send(struct errand *errand, struct error *err)
{
    return flush(errand, true, err);
}

int errand_ask(struct errand *errand, enum reply_type type, struct message *reply,
               struct error *err)
{
    if (errand_send(errand, err) < 0)
        return -1;
    int found = errand_next(errand, type, reply, err);
    if (found == 0)
        return unexpected_end(err);
    return found < 0 ? -1 : 0;
}

int errand_run(struct errand *errand, struct error *err)
{
    struct message done;
    return errand_ask(errand, REPLY_DONE, &done, err);
}

int errand_list(struct errand *errand, enum reply_type type,
                void (*each)(void *context, const struct message *reply), void *context,
                struct error *err)
{
    /* For all of it: an agent could otherwise take as long over each reply. */
    errand->deadline = step_deadline(errand);
    if (errand_send(errand, err) < 0)
        return -1;
    /* A reply costs its receiver something even when it is empty. */
    const size_t least_cost = 64;
    struct message reply;
    int found;
    for (size_t total = 0; (found = errand_next(errand, type, &reply, err)) > 0;) {
        total += MAX(reply.len, least_cost);
        if (total > ERRAND_LIST_LIMIT)
            return error_set(err, ERROR_INVALID, "the list takes more than %d MiB: ask for less",
                             (int)(ERRAND_LIST_LIMIT / MiB));
        each(context, &reply);
    }
    return found;
}

ssize_t errand_read(struct errand *errand, const uint8_t **data, struct error *err)
{
    if (errand->in.len == 0 && fill(errand, step_deadline(errand), err) < 0)
        return -1;
    size_t len = errand->in.len;
    *data = errand->in.data;
    buffer_consume(&errand->in, len);
    return (ssize_t)len;
}

ssize_t errand_fill(struct errand *errand, struct error *err)
{
    return fill(errand, step_deadline(errand), err);
}

void errand_end(struct errand *errand)
{
    channel_close_scoped(&errand->stream);
    buffer_free(&errand->out);
    buffer_free(&errand->in);
    *errand = (struct errand){ 0 };
}

struct strings reply_texts(const struct message *reply, enum field_tag tag)
{
    struct strings texts = { 0 };
    size_t cursor = 0;
    for (const char *text;
         texts.count < ERRAND_TEXT_LIMIT && (text = message_next_text(reply, tag, &cursor));)
        strings_add(&texts, text);
    return texts;
}
