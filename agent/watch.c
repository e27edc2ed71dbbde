#include "watch.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "place.h"
#include "watcher.h"

/* A tree that never rests must not hold a poll up for ever. */
#define CATCH_UP_LIMIT (2 * SECOND)

/* A request's state until it has started, and for as long as it streams. */
struct watch {
    struct watcher *watcher;
    bool started;
    char id[ID_SIZE];
    LIST_ENTRY(watch) link;
};

/* It names its watcher, which another request may remove meanwhile. */
struct poll {
    char id[ID_SIZE];
    int64_t deadline;
};

static LIST_HEAD(, watch) polled;

static void release_watch(void *state)
{
    struct watch *watch = state;
    if (watch)
        watcher_close(watch->watcher);
    free(watch);
}

static void wake(void *request)
{
    request_wake(request);
}

static int open_watch(struct request *request, const struct message *message, const struct job *job,
                      struct error *err)
{
    struct account user;
    AUTO_FREE char *path = place_resolve(message, &user, err);
    struct watcher_options options = {
        .recursive = message_flag(message, FIELD_RECURSIVE),
        .with_entry = message_flag(message, FIELD_WITH_ENTRY),
    };
    struct watcher *watcher = path ? watcher_open(path, options, err) : NULL;
    if (!watcher)
        return -1;
    watcher_notify(watcher, wake, request);
    struct watch *watch = xmalloc(sizeof(*watch));
    *watch = (struct watch){ .watcher = watcher };
    return request_continue(request, job, watch);
}

/* The events from before a failure are still good, so they go first. */
static int send_events(struct request *request, struct watcher *watcher, struct error *err)
{
    AUTO_BUFFER struct buffer events = watcher_take_events(watcher);
    wire_stream_write(request->stream, events.data, events.len);
    return watcher_check(watcher, err);
}

static int step_stream(struct request *request, struct error *err)
{
    struct watch *watch = request->state;
    if (!watcher_ready(watch->watcher))
        return watcher_check(watch->watcher, err) < 0 ? -1 : PROGRESS_WAIT;
    if (!watch->started)
        reply_send(request, reply_begin(REPLY_STARTED));
    watch->started = true;
    if (wire_stream_room(request->stream) && send_events(request, watch->watcher, err) < 0)
        return -1;
    return PROGRESS_WAIT;
}

int watch_stream(struct request *request, const struct message *message, struct error *err)
{
    static const struct job job = { .step = step_stream, .release = release_watch };
    return open_watch(request, message, &job, err);
}

static int step_create(struct request *request, struct error *err)
{
    struct watch *watch = request->state;
    if (!watcher_ready(watch->watcher))
        return watcher_check(watch->watcher, err) < 0 ? -1 : PROGRESS_WAIT;
    request->state = NULL;
    watcher_notify(watch->watcher, NULL, NULL);
    random_id(watch->id);
    LIST_INSERT_HEAD(&polled, watch, link);

    struct message_writer reply = reply_begin(REPLY_STARTED);
    message_add_text(reply, FIELD_WATCHER, watch->id);
    reply_send(request, reply);
    return PROGRESS_DONE;
}

int watch_create(struct request *request, const struct message *message, struct error *err)
{
    static const struct job job = { .step = step_create, .release = release_watch };
    return open_watch(request, message, &job, err);
}

static struct watch *choose(const char *id, struct error *err)
{
    struct watch *watch;
    LIST_FOREACH (watch, &polled, link) {
        if (text_equal(watch->id, id))
            return watch;
    }
    error_fill(err, ERROR_NOT_FOUND, "watcher with id %.64s not found", id);
    return NULL;
}

/* A client that changed files and then polls expects to hear of them all. */
static int step_poll(struct request *request, struct error *err)
{
    struct poll *poll = request->state;
    struct watch *watch = choose(poll->id, err);
    if (!watch)
        return -1;
    if (watcher_behind(watch->watcher) && clock_now() < poll->deadline)
        return PROGRESS_MORE;
    return send_events(request, watch->watcher, err) < 0 ? -1 : reply_done(request);
}

int watch_poll(struct request *request, const struct message *message, struct error *err)
{
    static const struct job job = { .step = step_poll };
    const struct watch *watch = choose(message_text(message, FIELD_WATCHER, ""), err);
    if (!watch)
        return -1;
    struct poll *poll = xmalloc(sizeof(*poll));
    TEXT_COPY(poll->id, watch->id);
    poll->deadline = deadline_in(CATCH_UP_LIMIT);
    return request_continue(request, &job, poll);
}

int watch_remove(struct request *request, const struct message *message, struct error *err)
{
    struct watch *watch = choose(message_text(message, FIELD_WATCHER, ""), err);
    if (!watch)
        return -1;
    LIST_REMOVE(watch, link);
    release_watch(watch);
    return reply_done(request);
}
