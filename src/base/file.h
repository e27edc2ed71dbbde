/* Descriptors that their scope closes, and whole reads and writes. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"

/* Closes *fd if it is open and sets it to -1. Keeps errno. */
void close_fd(int *fd);

#define AUTO_CLOSE __attribute__((cleanup(close_fd)))

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* Like the system calls, with errno, but all or nothing. Reading past the end is ENODATA. */
int write_all(int fd, const void *data, size_t len);
int pwrite_all(int fd, const void *data, size_t len, uint64_t offset);
int pread_all(int fd, void *data, size_t len, uint64_t offset);

/* Waits for poll() events. Returns those that came, or 0 at the deadline. */
int fd_wait(int fd, short events, int64_t deadline);

/* In these, dir may be AT_FDCWD, and err->errnum tells a missing file from other faults. */

/* Appends a whole file to out; one longer than limit is ERROR_TOO_LARGE. */
int file_read(int dir, const char *path, size_t limit, struct buffer *out, struct error *err);

/* Whether a file can be read, and has exactly these contents. */
bool file_holds(int dir, const char *path, const struct buffer *contents);

/* Writes text to a file that exists, as the kernel's control files want. */
int file_write_text(int dir, const char *path, const char *text, struct error *err);

/* Readers see the old contents or the new. With durable set, so does the disk after power loss. */
int file_replace(int dir, const char *path, const void *data, size_t len, bool durable,
                 struct error *err);

/* The bytes that an ordinary user may still write to a file's file system. */
int fd_free_space(int fd, uint64_t *out, struct error *err);
int file_free_space(const char *path, uint64_t *out, struct error *err);

/* Creates a folder and its parents; one that exists is fine. */
int make_folders(const char *path, mode_t mode, struct error *err);

/* Creates a folder as make_folders() does, and gives a descriptor of it. */
int open_folder(const char *path, mode_t mode, struct error *err);

/* Adds the names in a folder to out, in no order and without "." and "..". */
int list_folder(int dir, const char *path, struct strings *out, struct error *err);

/* Removes a file or a tree, following no link and crossing no mount; a missing one is fine. */
int remove_tree(const char *path, struct error *err);
