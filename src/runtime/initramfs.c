#include "runtime/initramfs.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#define PART_LIMIT (256 * MiB)

static void align(struct buffer *archive, size_t unit)
{
    size_t gap = -archive->len % unit;
    memset(buffer_reserve(archive, gap), 0, gap);
    buffer_commit(archive, gap);
}

/* One member in cpio's "newc" format. The kernel unpacks archives that follow each other. */
static void add_member(struct buffer *archive, const char *name, unsigned mode,
                       const struct buffer *contents)
{
    enum {
        MODE = 1,
        LINKS = 4,
        SIZE = 6,
        NAME_SIZE = 11,
        FIELD_COUNT = 13
    };
    size_t fields[FIELD_COUNT] = {
        [MODE] = mode, [LINKS] = 1, [SIZE] = contents->len, [NAME_SIZE] = strlen(name) + 1
    };
    align(archive, 4);
    buffer_append_text(archive, "070701");
    for (size_t i = 0; i < FIELD_COUNT; i++)
        buffer_printf(archive, "%08zx", fields[i]);
    buffer_append(archive, name, fields[NAME_SIZE]);
    align(archive, 4);
    buffer_append(archive, contents->data, contents->len);
}

int initramfs_write(const char *path, const char *assets, const char *agent, struct error *err)
{
    AUTO_FREE char *modules = xasprintf("%s/initramfs.cpio", assets);
    AUTO_BUFFER struct buffer archive = { 0 };
    AUTO_BUFFER struct buffer program = { 0 };
    if (file_read(AT_FDCWD, modules, PART_LIMIT, &archive, err) < 0 ||
        file_read(AT_FDCWD, agent, PART_LIMIT, &program, err) < 0)
        return -1;

    add_member(&archive, "init", S_IFREG | 0755, &program);
    add_member(&archive, "TRAILER!!!", 0, &(struct buffer){ 0 });
    /* QEMU loads it against the top of RAM. Only whole pages spare the ACPI tables in the last. */
    align(&archive, 4 * KiB);
    /* On a full disk the server must still start, so that something can be deleted. */
    if (!file_holds(AT_FDCWD, path, &archive) &&
        file_replace(AT_FDCWD, path, archive.data, archive.len, false, err) < 0)
        return -1;
    return chmod(path, 0444) < 0 ? error_system(err, errno, "make %s readable", path) : 0;
}
