/*
 * Two sets of pages can be had from outside. The private pages of the mapping are all that were
 * written since the restore: always enough, and growing. With a userfaultfd in asynchronous
 * write-protect mode (Linux 6.7), PAGEMAP_SCAN gives those written since it was last asked.
 */
#include "runtime/ram.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <linux/userfaultfd.h>

#include "base/file.h"
#include "base/memory.h"
#include "runtime/inject.h"

/* The kernel's interface, which Debian 12's headers predate. */
#define FEATURE_WP_ASYNC (1 << 15)
#define SCAN_IOCTL _IOWR('f', 16, struct scan_request)
#define SCAN_PROTECT_MATCHING 1
#define SCAN_REQUIRE_ASYNC 2
#define IS_WRITTEN (1 << 1)
#define IS_FILE (1 << 2)
#define IS_PRESENT (1 << 3)
#define IS_SWAPPED (1 << 4)

struct scan_region {
    uint64_t start, end, categories;
};

struct scan_request {
    uint64_t size, flags, start, end, walk_end, regions, region_limit, page_limit;
    uint64_t inverted, all_of, any_of, reported;
};

#define ENTRY_FILE (UINT64_C(1) << 61)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_PRESENT (UINT64_C(1) << 63)

#define BATCH 2048
#define MAPS_LIMIT (16 * MiB)

/* If this fails, so will each scan, and captures fall back on the private pages. */
static void track(struct ram *ram, bool first)
{
    struct error ignored;
    AUTO_CLOSE int tracker = jail_borrow_fd(ram->jail, ram->tracker, &ignored);
    /* Without that feature a write would wait for a handler, so then nothing is registered. */
    if (first &&
        ioctl(tracker, UFFDIO_API, &(struct uffdio_api){ UFFD_API, FEATURE_WP_ASYNC }) < 0) {
        ram->tracker = -1;
        return;
    }
    ioctl(tracker, UFFDIO_REGISTER,
          &(struct uffdio_register){ { ram->address, ram->size }, UFFDIO_REGISTER_MODE_WP });
}

int ram_prepare(struct ram *ram, int64_t deadline, struct error *err)
{
    struct injection injection;
    if (injection_begin(&injection, ram->jail->pid, deadline, err) < 0)
        return -1;
    /* It stays open in the VMM: tracking ends when the last holder closes it. */
    ram->tracker = (int)injection_call(&injection, "create a userfaultfd", SYS_userfaultfd,
                                       (long[6]){ UFFD_USER_MODE_ONLY }, err);
    ram->marks_complete = true;
    track(ram, true);
    return injection_end(&injection, err);
}

int ram_map_file(struct ram *ram, const char *path, int64_t deadline, struct error *err)
{
    struct injection injection;
    if (injection_begin(&injection, ram->jail->pid, deadline, err) < 0)
        return -1;
    long name = injection_text(&injection, path, err);
    if (name < 0)
        return -1;
    long fd = injection_call(&injection, "open the snapshot's RAM", SYS_openat,
                             (long[6]){ AT_FDCWD, name, O_RDONLY }, err);
    if (fd < 0 ||
        injection_call(&injection, "map the snapshot's RAM", SYS_mmap,
                       (long[6]){ (long)ram->address, (long)ram->size, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, fd, 0 },
                       err) < 0)
        return -1;
    track(ram, false);
    return injection_end(&injection, err);
}

static void add_range(struct buffer *ranges, uint64_t offset, uint64_t len)
{
    struct memory_range *last =
        ranges->len ? (struct memory_range *)(ranges->data + ranges->len) - 1 : NULL;
    if (last && last->offset + last->len == offset)
        last->len += len;
    else
        buffer_append(ranges, &(struct memory_range){ offset, len }, sizeof(struct memory_range));
}

/* Reads the marks and resets them. */
static bool take_written_pages(const struct ram *ram, int pagemap, struct buffer *ranges)
{
    struct scan_region regions[BATCH];
    struct scan_request request = {
        .size = sizeof(request),
        .flags = SCAN_PROTECT_MATCHING | SCAN_REQUIRE_ASYNC,
        .start = ram->address,
        .end = ram->address + ram->size,
        .regions = (uintptr_t)regions,
        .region_limit = ARRAY_LEN(regions),
        .inverted = IS_FILE,
        .all_of = IS_FILE | IS_WRITTEN,
        .any_of = IS_PRESENT | IS_SWAPPED,
        .reported = IS_WRITTEN,
    };
    for (; request.start < request.end; request.start = request.walk_end) {
        int count = ioctl(pagemap, SCAN_IOCTL, &request);
        if (count < 0 || request.walk_end <= request.start)
            return false;
        for (int i = 0; i < count; i++)
            add_range(ranges, regions[i].start - ram->address, regions[i].end - regions[i].start);
    }
    return true;
}

/* Lists the pages that the VMM has mapped, but for those whose entries have a bit of `except`. */
static int list_pages(const struct ram *ram, int pagemap, uint64_t except, struct buffer *ranges,
                      struct error *err)
{
    uint64_t entries[BATCH];
    uint64_t first = ram->address / STORE_PAGE_SIZE, pages = ram->size / STORE_PAGE_SIZE;
    for (uint64_t page = 0; page < pages; page += BATCH) {
        size_t count = MIN(BATCH, pages - page);
        if (pread_all(pagemap, entries, count * sizeof(*entries),
                      (first + page) * sizeof(*entries)) < 0)
            return error_system(err, errno, "read the VMM's page map");
        for (size_t i = 0; i < count; i++) {
            if (entries[i] & (ENTRY_PRESENT | ENTRY_SWAPPED) && !(entries[i] & except))
                add_range(ranges, (page + i) * STORE_PAGE_SIZE, STORE_PAGE_SIZE);
        }
    }
    return 0;
}

static int read_pages(void *context, const struct memory_range *ranges, size_t count, void *out,
                      struct error *err)
{
    const struct ram *ram = context;
    struct iovec theirs[IOV_MAX], ours = { .iov_base = out };
    for (size_t i = 0; i < count; i++) {
        theirs[i] = (struct iovec){ (void *)(ram->address + ranges[i].offset), ranges[i].len };
        ours.iov_len += ranges[i].len;
    }
    ssize_t copied = process_vm_readv(ram->jail->pid, &ours, 1, theirs, count, 0);
    if (copied != (ssize_t)ours.iov_len)
        return error_system(err, copied < 0 ? errno : EFAULT, "read the guest's memory");
    /* Only a living process is sure to be the owner of its pid. */
    if (jail_ended(ram->jail, 0))
        return error_set(err, ERROR_INTERNAL, "the VMM ended during the capture");
    return 0;
}

static int open_pagemap(const struct ram *ram, struct error *err)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/pagemap", ram->jail->pid);
    int pagemap = open(path, O_RDONLY | O_CLOEXEC);
    return pagemap < 0 ? error_system(err, errno, "open %s", path) : pagemap;
}

/* The kernel maps no neighbours of a faulting page where writes are tracked, so this is exact. */
int ram_find_touched(const struct ram *ram, struct buffer *ranges, struct error *err)
{
    AUTO_CLOSE int pagemap = open_pagemap(ram, err);
    return pagemap < 0 ? -1 : list_pages(ram, pagemap, 0, ranges, err);
}

int ram_find_touched_in(const struct jail *jail, const char *path, struct buffer *ranges,
                        struct error *err)
{
    AUTO_FREE char *maps = xasprintf("/proc/%d/maps", jail->pid);
    AUTO_BUFFER struct buffer table = { 0 };
    if (file_read(AT_FDCWD, maps, MAPS_LIMIT, &table, err) < 0)
        return -1;
    char *lines = (char *)table.data;
    for (char *line; (line = strsep(&lines, "\n"));) {
        /* START-END PERMISSIONS OFFSET DEVICE INODE PATH */
        if (!text_equal(strchrnul(line, '/'), path))
            continue;
        struct ram piece = { .jail = jail, .address = strtoull(line, &line, 16) };
        piece.size = strtoull(line + 1, &line, 16) - piece.address;
        uint64_t offset = strtoull(line + strlen(" rw-p "), NULL, 16);
        AUTO_BUFFER struct buffer found = { 0 };
        if (ram_find_touched(&piece, &found, err) < 0)
            return -1;
        BUFFER_FOREACH (struct memory_range, range, &found)
            add_range(ranges, offset + range->offset, range->len);
    }
    return 0;
}

int ram_find_changes(struct ram *ram, struct memory_changes *out, struct error *err)
{
    AUTO_CLOSE int pagemap = open_pagemap(ram, err);
    if (pagemap < 0)
        return -1;

    AUTO_BUFFER struct buffer ranges = { 0 };
    bool exact = take_written_pages(ram, pagemap, &ranges) && ram->marks_complete;
    ram->marks_complete = false;
    if (!exact) {
        buffer_clear(&ranges);
        if (list_pages(ram, pagemap, ENTRY_FILE, &ranges, err) < 0)
            return -1;
    }
    *out = (struct memory_changes){
        .ranges = (struct memory_range *)take_pointer(&ranges.storage),
        .count = ranges.len / sizeof(struct memory_range),
        .since_bind = !exact,
        .read = read_pages,
        .context = ram,
    };
    return 0;
}

void ram_changes_kept(struct ram *ram)
{
    ram->marks_complete = true;
}
