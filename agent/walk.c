/*
 * The walk keeps its own stack, one open folder per level, so no depth can overflow the agent's.
 * A level's names go through a heap: unlike a sort, that spreads the work evenly over the steps.
 */
#include "walk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

struct name {
    unsigned char type;
    char text[];
};

struct level {
    struct level *parent;
    int fd;
    size_t depth;
    size_t path_len;
    bool all_read;
    struct name **heap;
    size_t count;
    size_t capacity;
};

struct walk {
    struct level *level;
    struct buffer path;
};

static bool precedes(const struct name *a, const struct name *b)
{
    return strcmp(a->text, b->text) < 0;
}

static void heap_push(struct level *level, struct name *name)
{
    if (level->count == level->capacity) {
        level->capacity = 2 * level->capacity + 8;
        level->heap = xreallocarray(level->heap, level->capacity, sizeof(struct name *));
    }
    size_t at = level->count++;
    for (; at > 0 && precedes(name, level->heap[(at - 1) / 2]); at = (at - 1) / 2)
        level->heap[at] = level->heap[(at - 1) / 2];
    level->heap[at] = name;
}

static struct name *heap_pop(struct level *level)
{
    struct name **heap = level->heap;
    struct name *first = heap[0];
    struct name *last = heap[--level->count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < level->count; at = child) {
        if (child + 1 < level->count && precedes(heap[child + 1], heap[child]))
            child++;
        if (!precedes(heap[child], last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static void push_level(struct walk *walk, int fd)
{
    struct level *level = xmalloc(sizeof(*level));
    *level = (struct level){
        .parent = walk->level,
        .fd = fd,
        .depth = walk->level ? walk->level->depth + 1 : 1,
        .path_len = walk->path.len,
    };
    walk->level = level;
}

static void pop_level(struct walk *walk)
{
    struct level *level = walk->level;
    walk->level = level->parent;
    for (size_t i = 0; i < level->count; i++)
        free(level->heap[i]);
    free(level->heap);
    close(level->fd);
    free(level);
}

struct walk *walk_open(const char *root, struct error *err)
{
    int fd = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        error_fill_system(err, errno, "%s", root);
        return NULL;
    }
    struct walk *walk = xcalloc(1, sizeof(*walk));
    buffer_append_text(&walk->path, text_equal(root, "/") ? "" : root);
    push_level(walk, fd);
    return walk;
}

void walk_close(struct walk **slot)
{
    struct walk *walk = take_pointer(slot);
    if (!walk)
        return;
    while (walk->level)
        pop_level(walk);
    buffer_free(&walk->path);
    free(walk);
}

int walk_enter(struct walk *walk, const struct walk_item *item)
{
    int fd = openat(item->parent, item->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -1;
    push_level(walk, fd);
    return 0;
}

/* A folder that fails, as those in /proc do when their process ends, has no more names. */
static void read_some_names(struct level *level)
{
    _Alignas(struct dirent64) char records[1 * KiB];
    ssize_t len = getdents64(level->fd, records, sizeof(records));
    level->all_read = len <= 0;
    for (ssize_t at = 0; at < len;) {
        const struct dirent64 *record = (const struct dirent64 *)(records + at);
        at += record->d_reclen;
        if (text_equal(record->d_name, ".") || text_equal(record->d_name, ".."))
            continue;
        size_t size = strlen(record->d_name) + 1;
        struct name *name = xmalloc(sizeof(*name) + size);
        name->type = record->d_type;
        memcpy(name->text, record->d_name, size);
        heap_push(level, name);
    }
}

static bool is_folder(int parent, const struct name *name)
{
    struct stat status;
    if (name->type != DT_UNKNOWN)
        return name->type == DT_DIR;
    return fstatat(parent, name->text, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(status.st_mode);
}

/* The item that the path now names. */
static struct walk_item current_item(const struct walk *walk, bool folder)
{
    const char *path = buffer_text(&walk->path);
    return (struct walk_item){
        .parent = walk->level->fd,
        .name = path + walk->level->path_len + 1,
        .path = path,
        .depth = walk->level->depth,
        .is_folder = folder,
    };
}

enum walk_event walk_step(struct walk *walk, struct walk_item *item)
{
    struct level *level = walk->level;
    if (!level->all_read) {
        read_some_names(level);
        return WALK_BUSY;
    }

    walk->path.len = level->path_len;
    buffer_commit(&walk->path, 0);
    if (level->count) {
        AUTO_FREE struct name *name = heap_pop(level);
        buffer_append_text(&walk->path, "/");
        buffer_append_text(&walk->path, name->text);
        *item = current_item(walk, is_folder(level->fd, name));
        return WALK_ENTRY;
    }
    if (!level->parent)
        return WALK_END;
    pop_level(walk);
    *item = current_item(walk, true);
    return WALK_LEFT;
}

bool walk_next_entry(struct walk *walk, struct walk_item *item)
{
    for (;;) {
        enum walk_event event = walk_step(walk, item);
        if (event == WALK_ENTRY || event == WALK_END)
            return event == WALK_ENTRY;
    }
}

bool walk_item_vanished(int errnum)
{
    return errnum == ENOENT || errnum == ENOTDIR || errnum == ESRCH;
}
