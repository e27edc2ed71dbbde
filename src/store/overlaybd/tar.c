#include "store/overlaybd/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdbool.h>
#include <string.h>

#include "base/memory.h"

/* Room for a pax header before the file's own. */
#define HEAD_LIMIT (8 * KiB)
#define MAGIC_AT 257

struct member {
    struct bytes bytes;
    struct bytes *tar;
    uint64_t start;
};

static int member_read(struct bytes *bytes, uint64_t offset, size_t len, void *out,
                       struct error *err)
{
    struct member *member = (struct member *)bytes;
    return bytes_read(member->tar, member->start + offset, len, out, err);
}

static void member_forget(struct bytes *bytes, uint64_t offset, size_t len)
{
    struct member *member = (struct member *)bytes;
    bytes_forget(member->tar, member->start + offset, len);
}

static void member_close(struct bytes *bytes)
{
    bytes_close(((struct member *)bytes)->tar);
    free(bytes);
}

static int locate(struct member *member, const char *head, size_t len, struct error *err)
{
    struct archive *tar = archive_read_new();
    struct archive_entry *entry;
    archive_read_support_format_tar(tar);
    int result = 0;
    if (archive_read_open_memory(tar, head, len) != ARCHIVE_OK ||
        archive_read_next_header(tar, &entry) < ARCHIVE_WARN) {
        result = error_set(err, ERROR_INVALID, "its tar header is damaged");
    } else {
        member->start = archive_filter_bytes(tar, 0);
        member->bytes.size = archive_entry_size(entry);
        if (member->bytes.size > member->tar->size - member->start)
            result = error_set(err, ERROR_INVALID, "its tar is cut short");
    }
    archive_read_free(tar);
    return result;
}

struct bytes *tar_unwrap(struct bytes *outer, struct error *err)
{
    char head[HEAD_LIMIT] = { 0 };
    size_t len = MIN(sizeof(head), outer->size);
    if (bytes_read(outer, 0, len, head, err) < 0) {
        bytes_close(outer);
        return NULL;
    }
    /* The formats inside have a name or a comment at that offset, which could spell anything. */
    bool bare = memcmp(head, "LSMT\0\1\2", 8) == 0 || memcmp(head, "ZFile\0\1", 8) == 0;
    if (bare || memcmp(head + MAGIC_AT, "ustar", 5) != 0)
        return outer;

    struct member *member = xmalloc(sizeof(*member));
    *member = (struct member){ { 0, member_read, member_close, member_forget }, outer };
    if (locate(member, head, len, err) == 0)
        return &member->bytes;
    member_close(&member->bytes);
    return NULL;
}
