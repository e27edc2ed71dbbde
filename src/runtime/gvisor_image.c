#include "runtime/gvisor_image.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "wire/keeper.h"

#define FORMAT "ramet-gvisor-1"
#define FILE_LIMIT 8

/* Nearly all of a checkpoint. It comes first, so that runsc can read it from the store itself. */
#define PAGES "pages.img"

struct image {
    size_t count;
    struct part {
        int fd;
        uint64_t offset, size;
    } parts[FILE_LIMIT];
    uint64_t size;
};

static void image_close(struct image *image)
{
    for (size_t i = 0; i < image->count; i++)
        close_fd(&image->parts[i].fd);
}

static uint64_t whole_pages(uint64_t size)
{
    return (size + STORE_PAGE_SIZE - 1) / STORE_PAGE_SIZE * STORE_PAGE_SIZE;
}

static bool is_plain_name(const char *name)
{
    return *name && *name != '.' && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_.")];
}

static int open_files(int scratch, struct error *err)
{
    int folder = openat(scratch, KEEPER_FILES, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return folder < 0 ? error_system(err, errno, "open the checkpoint's folder") : folder;
}

int gvisor_image_clear(int scratch, struct error *err)
{
    mkdirat(scratch, KEEPER_FILES, 0);
    AUTO_CLOSE int folder = open_files(scratch, err);
    AUTO_STRINGS struct strings names = { 0 };
    if (folder < 0 || list_folder(folder, ".", &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        unlinkat(folder, names.items[i], 0);
    return fchmod(folder, 0777) < 0 ? error_system(err, errno, "share the checkpoint's folder") : 0;
}

static int add_part(struct image *image, int folder, const char *name, json_t *list,
                    struct error *err)
{
    struct stat status;
    AUTO_CLOSE int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_system(err, errno, "open a file of the checkpoint");
    /* A sparse one could be of any length. */
    if (image->count == FILE_LIMIT || !is_plain_name(name) || !S_ISREG(status.st_mode) ||
        status.st_size > status.st_blocks * 512)
        return error_set(err, ERROR_INTERNAL, "runsc has written a checkpoint of an unknown kind");
    image->parts[image->count++] = (struct part){ take_fd(&fd), image->size, status.st_size };
    image->size += whole_pages(status.st_size);
    json_array_append_new(list, json_pack("[sI]", name, (json_int_t)status.st_size));
    return 0;
}

static int read_range(const struct image *image, struct memory_range range, uint8_t *out)
{
    for (size_t i = 0; i < image->count; i++) {
        const struct part *part = &image->parts[i];
        uint64_t start = MAX(range.offset, part->offset);
        uint64_t end = MIN(range.offset + range.len, part->offset + part->size);
        if (start >= end)
            continue;
        if (pread_all(part->fd, out + (start - range.offset), end - start, start - part->offset) <
            0)
            return -1;
        memset(out + (end - range.offset), 0, whole_pages(end) - end);
    }
    return 0;
}

static int read_ranges(void *image, const struct memory_range *ranges, size_t count, void *out,
                       struct error *err)
{
    uint8_t *at = out;
    for (size_t i = 0; i < count; at += ranges[i++].len) {
        if (read_range(image, ranges[i], at) < 0)
            return error_system(err, errno, "read the checkpoint");
    }
    return 0;
}

int gvisor_image_pack(int scratch, machine_keep_fn *keep, void *context, struct error *err)
{
    __attribute__((cleanup(image_close))) struct image image = { 0 };
    AUTO_JSON json_t *files = json_array();
    AUTO_STRINGS struct strings names = { 0 };
    AUTO_CLOSE int folder = open_files(scratch, err);
    if (folder < 0 || list_folder(folder, ".", &names, err) < 0 ||
        add_part(&image, folder, PAGES, files, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        if (!text_equal(names.items[i], PAGES) &&
            add_part(&image, folder, names.items[i], files, err) < 0)
            return -1;
    }

    AUTO_JSON json_t *contents = json_pack("{ss sO}", "format", FORMAT, "files", files);
    AUTO_BUFFER struct buffer list = { 0 };
    json_append(&list, contents);
    struct memory_range all = { 0, image.size };
    return keep(context, &list,
                &(struct memory_changes){ &all, 1, read_ranges, &image, .whole = image.size }, err);
}

static int copy_part(int folder, const char *name, struct part part, struct error *err)
{
    AUTO_CLOSE int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0);
    if (file < 0 || fchmod(file, 0444) < 0)
        return error_system(err, errno, "create %s", name);
    for (off_t at = (off_t)part.offset, end = at + (off_t)part.size; at < end;) {
        ssize_t copied = sendfile(file, part.fd, &at, end - at);
        if (copied <= 0)
            return error_system(err, copied ? errno : ENODATA, "read the checkpoint's %s", name);
    }
    return 0;
}

static int damaged(struct error *err)
{
    return error_set(err, ERROR_INTERNAL, "the snapshot's list of files is not of " FORMAT);
}

int gvisor_image_unpack(int scratch, const char *slot_folder, const struct buffer *list,
                        struct error *err)
{
    AUTO_JSON json_t *contents = json_parse_object(list->data, list->len, err);
    if (!text_equal(json_get_text(contents, "format", ""), FORMAT))
        return damaged(err);
    AUTO_FREE char *path = xasprintf("%s/ram", slot_folder);
    AUTO_CLOSE int ram = open(path, O_RDONLY | O_CLOEXEC);
    if (ram < 0)
        return error_system(err, errno, "open the snapshot's memory");
    AUTO_CLOSE int folder = open_files(scratch, err);
    if (folder < 0)
        return -1;
    if (symlinkat("/vm/ram", folder, PAGES) < 0)
        return error_system(err, errno, "link " PAGES);

    uint64_t offset = 0;
    size_t i;
    json_t *file;
    json_array_foreach (json_object_get(contents, "files"), i, file) {
        const char *name;
        json_int_t size;
        if (json_unpack(file, "[sI]", &name, &size) < 0 || i == FILE_LIMIT || size < 0 ||
            size > (json_int_t)(KiB * GiB) || !is_plain_name(name))
            return damaged(err);
        if (i > 0 && copy_part(folder, name, (struct part){ ram, offset, size }, err) < 0)
            return -1;
        offset += whole_pages(size);
    }
    return 0;
}
