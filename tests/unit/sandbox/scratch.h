/* For tests of commands' output: a folder of their own, recognisable bytes, and a full disk. */
#pragma once

#include <signal.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/memory.h"
#include "unit.h"

static inline char *scratch_create(void)
{
    char *folder = xstrdup("/var/tmp/ramet-unit.XXXXXX");
    assert_non_null(mkdtemp(folder));
    return folder;
}

static inline void scratch_remove(char *folder)
{
    struct error err;
    assert_ok(remove_tree(folder, &err));
    free(folder);
}

/* Appends the part of an endless text in which any shift shows. */
static inline void append_pattern(struct buffer *out, uint64_t offset, size_t len)
{
    uint8_t *room = buffer_reserve(out, len);
    for (size_t i = 0; i < len; i++)
        room[i] = ((offset + i) * UINT64_C(0x9e3779b97f4a7c15)) >> 56;
    buffer_commit(out, len);
}

static inline void assert_pattern(const struct buffer *data, uint64_t offset)
{
    AUTO_BUFFER struct buffer expected = { 0 };
    append_pattern(&expected, offset, data->len);
    assert_true(data->len == 0 || memcmp(data->data, expected.data, data->len) == 0);
}

/* Writes past this size fail half done, as on a full disk. */
static inline void limit_file_size(rlim_t size)
{
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit limit = { .rlim_cur = size, .rlim_max = RLIM_INFINITY };
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}
