/* Files in memory, for parsers that take a path, and mended tars. */
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/memory.h"
#include "fuzz.h"

#define TAR_BLOCK 512

struct scratch_file {
    int fd;
    char path[32];
};

static inline struct scratch_file scratch_file_of(const void *data, size_t len)
{
    struct scratch_file file = { memfd_create("input", MFD_CLOEXEC) };
    REQUIRE(write_all(file.fd, data, len) == 0);
    snprintf(file.path, sizeof(file.path), "/proc/self/fd/%d", file.fd);
    return file;
}

static inline void scratch_file_close(struct scratch_file *file)
{
    close_fd(&file->fd);
}

#define AUTO_SCRATCH __attribute__((cleanup(scratch_file_close)))

/* Gives each header its right checksum, or no change to one would get past that. */
static inline void mend_tar(struct buffer *tar)
{
    enum {
        CHECKSUM_AT = 148,
        CHECKSUM_LEN = 8,
        MAGIC_AT = 257
    };
    for (size_t at = 0; at + TAR_BLOCK <= tar->len; at += TAR_BLOCK) {
        uint8_t *header = tar->data + at;
        if (memcmp(header + MAGIC_AT, "ustar", strlen("ustar")) != 0)
            continue;
        memset(header + CHECKSUM_AT, ' ', CHECKSUM_LEN);
        unsigned sum = 0;
        for (size_t i = 0; i < TAR_BLOCK; i++)
            sum += header[i];
        snprintf((char *)header + CHECKSUM_AT, CHECKSUM_LEN, "%06o", sum % 01000000);
    }
}
