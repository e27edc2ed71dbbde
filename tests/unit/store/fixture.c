#include "fixture.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "store/layout.h"

char *data_dir;

int make_data_dir(void **state)
{
    const char *temporary = getenv("TMPDIR");
    data_dir = xasprintf("%s/ramet store, test %0110d.XXXXXX", temporary ? temporary : "/tmp", 0);
    return mkdtemp(data_dir) ? 0 : -1;
}

int remove_data_dir(void **state)
{
    struct error err;
    AUTO_FREE char *path = take_pointer(&data_dir);
    return remove_tree(path, &err);
}

const char *data_path(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *relative = xvasprintf(format, args);
    va_end(args);
    static char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", data_dir, relative);
    return path;
}

size_t count_files(const char *folder)
{
    struct error err;
    AUTO_STRINGS struct strings names = { 0 };
    assert_ok(list_folder(AT_FDCWD, folder, &names, &err));
    return names.count;
}

size_t count_layers(void)
{
    return count_files(data_path(LAYERS_FOLDER));
}

const char *only_file(const char *folder, const char *prefix)
{
    struct error err;
    AUTO_STRINGS struct strings names = { 0 };
    assert_ok(list_folder(AT_FDCWD, data_path("%s", folder), &names, &err));
    const char *found = NULL;
    for (size_t i = 0; i < names.count; i++) {
        if (text_after(names.items[i], prefix)) {
            assert_null(found);
            found = data_path("%s/%s", folder, names.items[i]);
        }
    }
    assert_non_null(found);
    return found;
}

void flip_byte(const char *path, uint64_t offset)
{
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC);
    uint8_t byte;
    assert_int_equal(pread_all(fd, &byte, 1, offset), 0);
    byte ^= 0x10;
    assert_int_equal(pwrite_all(fd, &byte, 1, offset), 0);
}

static int read_flat(void *memory, const struct memory_range *ranges, size_t count, void *out,
                     struct error *err)
{
    for (size_t i = 0; i < count; i++)
        out = mempcpy(out, (uint8_t *)memory + ranges[i].offset, ranges[i].len);
    return 0;
}

struct memory_changes changes_of(void *memory, const struct memory_range *ranges, size_t count)
{
    return (struct memory_changes){ ranges, count, read_flat, memory };
}

bool is_filled(const void *data, size_t len, uint8_t value)
{
    const uint8_t *bytes = data;
    return bytes[0] == value && memcmp(bytes, bytes + 1, len - 1) == 0;
}
