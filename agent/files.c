#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/path.h"
#include "entry.h"
#include "place.h"
#include "walk.h"

int files_stat(struct request *request, const struct message *message, struct error *err)
{
    struct account user;
    AUTO_FREE char *path = place_resolve(message, &user, err);
    return path ? entry_reply(request, path, err) : -1;
}

int files_make_folder(struct request *request, const struct message *message, struct error *err)
{
    struct account user;
    AUTO_FREE char *path = place_resolve(message, &user, err);
    if (!path || place_make_parents(path, &user, err) < 0)
        return -1;
    if (place_make_folder(path, &user) == 0)
        return entry_reply(request, path, err);
    if (errno != EEXIST)
        return error_system(err, errno, "create the folder %s", path);

    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return error_set(err, ERROR_EXISTS, "the folder %s already exists", path);
    return error_set(err, ERROR_INVALID, "%s already exists and is not a folder", path);
}

int files_move(struct request *request, const struct message *message, struct error *err)
{
    struct account user;
    AUTO_FREE char *source = place_resolve(message, &user, err);
    if (!source)
        return -1;
    const char *given = message_text(message, FIELD_DESTINATION, "");
    AUTO_FREE char *destination =
        path_resolve(user.home, *given ? given : message_text(message, FIELD_WORKDIR, ""));

    struct stat status;
    if (lstat(source, &status) < 0)
        return error_system(err, errno, "%s", source);
    if (place_make_parents(destination, &user, err) < 0)
        return -1;
    if (rename(source, destination) < 0)
        return error_system(err, errno, "move %s to %s", source, destination);
    return entry_reply(request, destination, err);
}

/* A job that walks a tree. */
struct tour {
    struct walk *walk;
    char *root;
    uint64_t depth_limit;
};

static void release_tour(void *state)
{
    struct tour *tour = state;
    walk_close(&tour->walk);
    free(tour->root);
    free(tour);
}

static int start_tour(struct request *request, const struct job *job, const char *root,
                      uint64_t depth_limit, struct error *err)
{
    struct walk *walk = walk_open(root, err);
    if (!walk)
        return -1;
    struct tour *tour = xmalloc(sizeof(*tour));
    *tour = (struct tour){ .walk = walk, .root = xstrdup(root), .depth_limit = depth_limit };
    return request_continue(request, job, tour);
}

/*
 * Trying before entering removes an empty folder at once, and stops at a mount point, which is
 * EBUSY. Returns 1 for a folder that must be emptied first.
 */
static int remove_name(int parent, const char *name, bool is_folder)
{
    if (unlinkat(parent, name, is_folder ? AT_REMOVEDIR : 0) == 0 || errno == ENOENT)
        return 0;
    return errno == ENOTEMPTY ? 1 : -1;
}

static int step_removal(struct request *request, struct error *err)
{
    struct tour *tour = request->state;
    for (int i = 0; i < WALK_STEPS_PER_TURN; i++) {
        struct walk_item item;
        enum walk_event event = walk_step(tour->walk, &item);
        if (event == WALK_BUSY)
            continue;
        if (event == WALK_END) {
            if (remove_name(AT_FDCWD, tour->root, true) != 0)
                return error_system(err, errno, "remove %s", tour->root);
            return reply_done(request);
        }
        int result = remove_name(item.parent, item.name, item.is_folder);
        if (result > 0 && event == WALK_ENTRY)
            result = walk_enter(tour->walk, &item);
        if (result != 0)
            return error_system(err, errno, "remove %s", item.path);
    }
    return PROGRESS_MORE;
}

int files_remove(struct request *request, const struct message *message, struct error *err)
{
    static const struct job job = { .step = step_removal, .release = release_tour };
    struct account user;
    AUTO_FREE char *path = place_resolve(message, &user, err);
    if (!path)
        return -1;
    if (remove_name(AT_FDCWD, path, false) == 0 || errno == ENOTDIR)
        return reply_done(request);
    if (errno != EISDIR)
        return error_system(err, errno, "remove %s", path);
    return start_tour(request, &job, path, UINT64_MAX, err);
}

static int list_item(struct request *request, const struct walk_item *item)
{
    struct tour *tour = request->state;
    struct message_writer reply = reply_begin(REPLY_ENTRY);
    if (entry_add(reply, item->path) < 0)
        return -1;
    reply_send(request, reply);
    return item->is_folder && item->depth < tour->depth_limit ? walk_enter(tour->walk, item) : 0;
}

static int step_listing(struct request *request, struct error *err)
{
    struct tour *tour = request->state;
    accounts_refresh();
    for (int i = 0; i < WALK_STEPS_PER_TURN; i++) {
        if (!wire_stream_room(request->stream))
            return PROGRESS_WAIT;
        struct walk_item item;
        enum walk_event event = walk_step(tour->walk, &item);
        if (event == WALK_END)
            return reply_done(request);
        if (event == WALK_ENTRY && list_item(request, &item) < 0 && !walk_item_vanished(errno))
            return error_system(err, errno, "list %.256s", item.path);
    }
    return PROGRESS_MORE;
}

int files_list(struct request *request, const struct message *message, struct error *err)
{
    static const struct job job = { .step = step_listing, .release = release_tour };
    struct account user;
    AUTO_FREE char *path = place_resolve(message, &user, err);
    if (!path)
        return -1;
    return start_tour(request, &job, path, message_number(message, FIELD_DEPTH, 0), err);
}
