/* The slots as a FUSE file system. The session's user data is the struct slots. */
#pragma once

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>

#include <stdbool.h>

#include "base/macros.h"

/* The longest read or write that the kernel is allowed to send. */
#define FILES_REQUEST_LIMIT MiB

extern const struct fuse_lowlevel_ops files_operations;

/* Answers requests on the calling thread until the session ends, or it has been relieved. */
void files_serve(struct fuse_session *session, const bool *relieved);

/* Drops the kernel's cached pages of a memory that no slot shows. Not from a serving thread. */
void files_drop_memory(struct fuse_session *session, uint64_t serial);
