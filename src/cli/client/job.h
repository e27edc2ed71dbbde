/* A process in the sandbox that a remote has entered. */
#pragma once

#include <sys/ioctl.h>

#include "cli/client/remote.h"

struct job_spec {
    const char *const *argv;        /* ends with NULL; no shell reads it */
    const char *cwd;                /* may be NULL */
    json_t *env;                    /* may be NULL */
    const struct winsize *terminal; /* NULL for pipes */
    bool has_stdin;
};

/* Zeroed, it can be closed. */
struct job {
    uint32_t pid;
    bool has_terminal;
    int status; /* once it has ended: as a shell gives it, 128 + N for a signal */

    struct remote stream;
    struct buffer frames;
    struct buffer output;
};

/*
 * Returns once it has started. If its program cannot be, that is ERROR_INVALID, and out->status is
 * 127 for one that is missing and 126 otherwise.
 */
int job_start(struct job *out, const struct remote *remote, const struct job_spec *spec,
              struct error *err);

/* Gives STDOUT_FILENO or STDERR_FILENO, with those bytes in job->output, or 0 once it has ended. */
int job_next(struct job *job, struct error *err);

/* The process goes on. */
void job_close(struct job *job);

#define AUTO_JOB __attribute__((cleanup(job_close)))

/* These go through the caller's remote, so any thread that has one may use them. */
int job_write(const struct job *job, struct remote *remote, const void *data, size_t len,
              struct error *err);
int job_close_stdin(const struct job *job, struct remote *remote, struct error *err);
int job_resize(const struct job *job, struct remote *remote, const struct winsize *size,
               struct error *err);

/* Signals its whole process group, as a terminal would. */
int job_signal(const struct job *job, struct remote *remote, int signal, struct error *err);
