/*
 * inotify watches single folders, so a recursive watcher keeps a table of them and scans each new
 * one. A scan takes many turns of the loop; meanwhile the kernel queues the events, which keeps
 * them in order. What a new folder gained before it was watched is reported by the scan, so a
 * creation may be reported twice, but is never missed.
 */
#include "watcher.h"

#include <errno.h>
#include <search.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "accounts.h"
#include "base/memory.h"
#include "base/text.h"
#include "entry.h"
#include "walk.h"

#define WATCHER_LIMIT 256

/* All the queues together. Past it, only a watcher that holds less than its share goes on. */
#define QUEUED_LIMIT (16 * MiB)

#define WATCHED \
    (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF)

struct folder {
    int descriptor; /* first, so that a pointer to one is a key of the tree */
    char *path;
    LIST_ENTRY(folder) link;
};

struct watcher {
    struct source source;
    struct watcher_options options;
    char *root;
    void *folder_tree;
    LIST_HEAD(, folder) folders;

    struct buffer unread; /* the kernel's records */
    char *moving;         /* the folder that the last record saw leave */
    uint32_t move_cookie;
    struct walk *scan;
    bool scan_reports;
    struct timer resume;
    bool ready;

    struct buffer events;
    bool failed;
    struct error failure;
    void (*changed)(void *context);
    void *context;
};

static size_t watcher_count;
static size_t queued_total;

static int compare_descriptors(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static struct folder *find_folder(const struct watcher *watcher, int descriptor)
{
    struct folder **found = tfind(&descriptor, &watcher->folder_tree, compare_descriptors);
    return found ? *found : NULL;
}

static void forget_folder(struct watcher *watcher, struct folder *folder)
{
    tdelete(folder, &watcher->folder_tree, compare_descriptors);
    LIST_REMOVE(folder, link);
    free(folder->path);
    free(folder);
}

/* Returns 1 if the folder is new, and 0 if it is watched already or has gone. */
static int watch_folder(struct watcher *watcher, const char *path, uint32_t flags,
                        struct error *err)
{
    int descriptor =
        inotify_add_watch(watcher->source.fd, path, WATCHED | IN_ONLYDIR | IN_EXCL_UNLINK | flags);
    if (descriptor < 0 && errno == ENOSPC)
        return error_set(err, ERROR_EXHAUSTED, "the guest watches too many folders");
    if (descriptor < 0 && !walk_item_vanished(errno))
        return error_system(err, errno, "watch %.512s", path);
    if (descriptor < 0 || find_folder(watcher, descriptor))
        return 0;

    struct folder *folder = xmalloc(sizeof(*folder));
    *folder = (struct folder){ .descriptor = descriptor, .path = xstrdup(path) };
    LIST_INSERT_HEAD(&watcher->folders, folder, link);
    if (!tsearch(folder, &watcher->folder_tree, compare_descriptors))
        return error_system(err, ENOMEM, "watch %.512s", path);
    return 1;
}

/* Follows a folder, and those in it, to a new path. With none, it has left the tree. */
static void move_folders(struct watcher *watcher, const char *from, const char *to)
{
    for (struct folder *folder = LIST_FIRST(&watcher->folders), *next; folder; folder = next) {
        next = LIST_NEXT(folder, link);
        const char *rest = text_after(folder->path, from);
        if (!rest || (*rest != '\0' && *rest != '/'))
            continue;
        if (to) {
            char *path = xasprintf("%s%s", to, rest);
            free(folder->path);
            folder->path = path;
        } else {
            inotify_rm_watch(watcher->source.fd, folder->descriptor);
            forget_folder(watcher, folder);
        }
    }
}

static int report(struct watcher *watcher, const char *path, enum file_change change,
                  struct error *err)
{
    size_t before = watcher->events.len;
    if (queued_total > QUEUED_LIMIT && before > QUEUED_LIMIT / WATCHER_LIMIT)
        return error_set(err, ERROR_EXHAUSTED, "too many events were left unread");

    const char *name = path + strlen(watcher->root);
    struct message_writer event = message_begin(&watcher->events, REPLY_EVENT);
    message_add_text(event, FIELD_NAME, *name ? name + (*name == '/') : ".");
    message_add_number(event, FIELD_CHANGE, change);
    if (watcher->options.with_entry && change != CHANGE_REMOVE && change != CHANGE_RENAME)
        entry_add(event, path);
    queued_total += watcher->events.len - before;
    return 0;
}

static int step_scan(struct watcher *watcher, struct error *err)
{
    struct walk_item item;
    enum walk_event event = walk_step(watcher->scan, &item);
    if (event == WALK_END) {
        walk_close(&watcher->scan);
        watcher->ready = true;
    }
    if (event != WALK_ENTRY)
        return 0;
    if (watcher->scan_reports && report(watcher, item.path, CHANGE_CREATE, err) < 0)
        return -1;
    int added = item.is_folder ? watch_folder(watcher, item.path, IN_DONT_FOLLOW, err) : 0;
    if (added > 0 && walk_enter(watcher->scan, &item) < 0 && !walk_item_vanished(errno))
        return error_system(err, errno, "scan %.512s", item.path);
    return MIN(added, 0);
}

static int add_subtree(struct watcher *watcher, const char *path, bool reports, struct error *err)
{
    int added = watch_folder(watcher, path, IN_DONT_FOLLOW, err);
    if (added <= 0)
        return added;
    watcher->scan = walk_open(path, err);
    watcher->scan_reports = reports;
    return watcher->scan || walk_item_vanished(err->errnum) ? 0 : -1;
}

static enum file_change change_of(uint32_t mask)
{
    if (mask & (IN_CREATE | IN_MOVED_TO))
        return CHANGE_CREATE;
    if (mask & (IN_DELETE | IN_DELETE_SELF))
        return CHANGE_REMOVE;
    if (mask & (IN_MOVED_FROM | IN_MOVE_SELF))
        return CHANGE_RENAME;
    return mask & IN_MODIFY ? CHANGE_WRITE : CHANGE_CHMOD;
}

/* NULL if the record is of a folder that is no longer watched. */
static char *path_of(const struct watcher *watcher, const struct inotify_event *record)
{
    const struct folder *folder = find_folder(watcher, record->wd);
    if (!folder || !record->len)
        return folder ? xstrdup(folder->path) : NULL;
    return xasprintf("%s/%s", text_equal(folder->path, "/") ? "" : folder->path, record->name);
}

/* The two halves of a move come one after the other, so a first half alone led out of the tree. */
static void finish_move(struct watcher *watcher, const struct inotify_event *next)
{
    AUTO_FREE char *from = take_pointer(&watcher->moving);
    bool paired = next->mask & IN_MOVED_TO && next->cookie == watcher->move_cookie;
    AUTO_FREE char *to = paired ? path_of(watcher, next) : NULL;
    move_folders(watcher, from, to);
}

static int step_record(struct watcher *watcher, struct error *err)
{
    const struct inotify_event *record = (const struct inotify_event *)watcher->unread.data;
    buffer_consume(&watcher->unread, sizeof(*record) + record->len);
    if (record->mask & IN_Q_OVERFLOW)
        return error_set(err, ERROR_EXHAUSTED, "events came faster than they could be read");
    if (watcher->moving)
        finish_move(watcher, record);

    AUTO_FREE char *path = path_of(watcher, record);
    if (path && record->mask & IN_IGNORED)
        forget_folder(watcher, find_folder(watcher, record->wd));
    /* What happens to an inner folder itself, its parent reports. */
    if (!path || !(record->mask & WATCHED) || (!record->len && !text_equal(path, watcher->root)))
        return 0;
    if (report(watcher, path, change_of(record->mask), err) < 0)
        return -1;

    if (!watcher->options.recursive || !(record->mask & IN_ISDIR))
        return 0;
    if (record->mask & IN_MOVED_FROM) {
        watcher->moving = xstrdup(path);
        watcher->move_cookie = record->cookie;
    }
    if (record->mask & (IN_CREATE | IN_MOVED_TO))
        return add_subtree(watcher, path, record->mask & IN_CREATE, err);
    return 0;
}

static bool has_work(const struct watcher *watcher)
{
    return !watcher->failed && (watcher->scan || watcher->unread.len);
}

static void work(struct watcher *watcher)
{
    if (watcher->options.with_entry)
        accounts_refresh();
    for (int i = 0; i < WALK_STEPS_PER_TURN && has_work(watcher); i++)
        watcher->failed = (watcher->scan ? step_scan : step_record)(watcher, &watcher->failure) < 0;

    if (watcher->failed)
        source_close(&watcher->source);
    source_wait_for(&watcher->source, has_work(watcher) ? 0 : EPOLLIN);
    if (has_work(watcher))
        timer_set(&watcher->resume, 0);
    if (watcher->changed)
        watcher->changed(watcher->context);
}

static void on_resume(struct timer *timer)
{
    work(CONTAINER_OF(timer, struct watcher, resume));
}

static void on_records(struct source *source)
{
    struct watcher *watcher = CONTAINER_OF(source, struct watcher, source);
    buffer_clear(&watcher->unread);
    ssize_t n = read(source->fd, buffer_reserve(&watcher->unread, 16 * KiB), 16 * KiB);
    buffer_commit(&watcher->unread, MAX(n, 0));
    work(watcher);
}

static int start(struct watcher *watcher, struct error *err)
{
    if (watcher_count > WATCHER_LIMIT)
        return error_set(err, ERROR_EXHAUSTED, "the sandbox has %d watchers already",
                         WATCHER_LIMIT);
    watcher->scan = walk_open(watcher->root, err);
    if (!watcher->scan)
        return -1;
    watcher->source.fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (watcher->source.fd < 0)
        return error_system(err, errno, "create a watcher");
    if (watch_folder(watcher, watcher->root, 0, err) < 0)
        return -1;
    if (!watcher->options.recursive) {
        walk_close(&watcher->scan);
        watcher->ready = true;
    }
    work(watcher);
    return 0;
}

struct watcher *watcher_open(const char *root, struct watcher_options options, struct error *err)
{
    struct watcher *watcher = xmalloc(sizeof(*watcher));
    *watcher = (struct watcher){
        .source = { .fd = -1, .ready = on_records },
        .options = options,
        .root = xstrdup(root),
        .resume = { .fire = on_resume },
    };
    watcher_count++;
    if (start(watcher, err) == 0)
        return watcher;
    watcher_close(watcher);
    return NULL;
}

void watcher_close(struct watcher *watcher)
{
    watcher_count--;
    queued_total -= watcher->events.len;
    source_close(&watcher->source);
    timer_cancel(&watcher->resume);
    walk_close(&watcher->scan);
    while (!LIST_EMPTY(&watcher->folders))
        forget_folder(watcher, LIST_FIRST(&watcher->folders));
    buffer_free(&watcher->unread);
    buffer_free(&watcher->events);
    free(watcher->moving);
    free(watcher->root);
    free(watcher);
}

void watcher_notify(struct watcher *watcher, void (*changed)(void *context), void *context)
{
    watcher->changed = changed;
    watcher->context = context;
}

bool watcher_ready(const struct watcher *watcher)
{
    return watcher->ready;
}

bool watcher_behind(const struct watcher *watcher)
{
    int queued = 0;
    return has_work(watcher) || (ioctl(watcher->source.fd, FIONREAD, &queued) == 0 && queued > 0);
}

struct buffer watcher_take_events(struct watcher *watcher)
{
    struct buffer events = watcher->events;
    watcher->events = (struct buffer){ 0 };
    queued_total -= events.len;
    return events;
}

int watcher_check(const struct watcher *watcher, struct error *err)
{
    if (!watcher->failed)
        return 0;
    *err = watcher->failure;
    return -1;
}
