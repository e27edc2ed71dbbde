/* Where a build's work is done, and the things that are done there. */
#pragma once

#include "sandbox/workshop.h"
#include "template/builds/journal.h"

struct site {
    struct workshop *workshop;
    struct visit visit; /* with the step's user, folder and variables */
    struct journal *journal;
    bool as_docker; /* commands run in `sh -c`, not in a login shell */
};

/* shell.c. Commands write to the journal. */

/* Runs a command, and then ends every process that it left, as a layer could not hold those. */
int site_run(const struct site *site, const char *command, struct error *err);

/* Starts a command that runs on, and waits until the other succeeds. Either may be NULL. */
int site_launch(const struct site *site, const char *start, const char *ready, struct error *err);

/* copy.c */

struct copying {
    int archive;        /* a tar, plain or gzipped */
    const char *source; /* a name in it, or a glob whose matches are all that it holds */
    const char *destination;
    const char *owner;
    const char *mode; /* octal, or NULL for the archive's */
    bool is_damaged;  /* set if a failure is the archive's fault */
};

int site_copy(const struct site *site, struct copying *copying, struct error *err);
