/*
 * The one error convention. A function that can fail returns a negative value (or NULL) and fills
 * in its last parameter. Each caller may add what it was doing; only the outermost logs or replies.
 */
#pragma once

#include "base/macros.h"

/* Who is at fault and how, which is all that a wire format needs to choose a status. */
enum error_kind {
    ERROR_INTERNAL,
    ERROR_INVALID,
    ERROR_UNAUTHENTICATED,
    ERROR_FORBIDDEN,
    ERROR_NOT_FOUND,
    ERROR_EXISTS,
    ERROR_CONFLICT, /* not possible in the present state */
    ERROR_TOO_LARGE,
    ERROR_EXHAUSTED, /* a limit is reached; a later try may work */
    ERROR_NO_SPACE,
    ERROR_TIMEOUT,
    ERROR_UNSUPPORTED,
    ERROR_DISCONNECTED, /* the other end of a connection or stream has gone */
    ERROR_SANDBOX_GONE, /* unknown, ended or paused, as traffic to a sandbox sees it */
    ERROR_PORT_CLOSED,
    ERROR_UNAVAILABLE, /* etcd or another node is out of reach; a later try may work */
};

struct error {
    enum error_kind kind;
    int errnum; /* 0 unless a system call failed */
    char message[1024];
};

void error_fill(struct error *err, enum error_kind kind, const char *format, ...) PRINTF_LIKE(3);
void error_fill_system(struct error *err, int errnum, const char *format, ...) PRINTF_LIKE(3);
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* These are macros so that the compiler and the analyser can see that they always give -1. */
static inline int error_result(void)
{
    return -1;
}

#define error_set(err, kind, ...) (error_fill(err, kind, __VA_ARGS__), error_result())

/* "message: strerror(errnum)". A full disk is ERROR_NO_SPACE; all else is ERROR_INTERNAL. */
#define error_system(err, errnum, ...) (error_fill_system(err, errnum, __VA_ARGS__), error_result())

/* "message: what it said before", keeping the kind. */
#define error_wrap(err, ...) (error_prefix(err, __VA_ARGS__), error_result())
