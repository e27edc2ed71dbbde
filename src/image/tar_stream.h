/*
 * A layer's plain tar, inflated ahead of its reader by a thread of its own. It is for a process
 * that converts one layer and ends: the thread may be stuck reading a pipe, so nothing ever stops
 * it.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

#define TAR_DIGEST_SIZE 32

struct tar_stream;

/* The blob is plain, gzip or zstd. One that inflates past the limit is ERROR_TOO_LARGE. */
struct tar_stream *tar_stream_open(int blob, uint64_t limit, struct error *err);

/* Gives the next bytes, which last until the next call, or 0 at the end. A failure is repeated. */
ssize_t tar_stream_read(struct tar_stream *stream, const void **data, struct error *err);

/* Reads what is left, and gives the SHA-256 of the whole. */
int tar_stream_finish(struct tar_stream *stream, uint8_t digest[TAR_DIGEST_SIZE],
                      struct error *err);
