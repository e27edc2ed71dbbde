/* A sparse file as a set of pages: its data are the pages, and its holes are not among them. */
#pragma once

#include "store/client.h"

struct sparse_file {
    int fd; /* -1 until it is opened */
    const char *path;
    uint64_t size;
    struct buffer ranges;
};

/* out is valid until sparse_close(), which is due after a failure too. dir may be AT_FDCWD. */
int sparse_open(struct sparse_file *file, int dir, const char *path, struct memory_changes *out,
                struct error *err);
void sparse_close(struct sparse_file *file);

#define AUTO_SPARSE __attribute__((cleanup(sparse_close)))
