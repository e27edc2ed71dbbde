/* Turns the changes in a folder, or a tree, into a queue of REPLY_EVENT messages. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

struct watcher;

struct watcher_options {
    bool recursive;
    bool with_entry;
};

/* The root is an absolute path. */
struct watcher *watcher_open(const char *root, struct watcher_options options, struct error *err);
void watcher_close(struct watcher *watcher);

/* changed(), unless NULL, is called from the loop when a call below may have news. */
void watcher_notify(struct watcher *watcher, void (*changed)(void *context), void *context);

/* False until every folder that was there at the start is watched. */
bool watcher_ready(const struct watcher *watcher);

/* Whether changes that have happened are still on their way into the queue. */
bool watcher_behind(const struct watcher *watcher);

/* Hands over the events so far, which the caller frees. */
struct buffer watcher_take_events(struct watcher *watcher);

/* Fails if the watcher has stopped, because it would have missed events. */
int watcher_check(const struct watcher *watcher, struct error *err);
