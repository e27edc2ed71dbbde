/* QEMU's monitor protocol: one JSON object per line, replies and events mixed. */
#pragma once

#include <stdbool.h>

#include "base/json.h"

struct qmp {
    int fd;
    unsigned next_id; /* start anywhere, so that a reply owed to an earlier server is passed over */
    struct buffer input;
    bool guest_shut_down;
};

/*
 * Runs a command and takes its arguments, which may be NULL. Unless it is -1, fd travels with it.
 * Gives the command's result as a new reference.
 */
json_t *qmp_query(struct qmp *qmp, const char *command, json_t *arguments, int fd, int64_t deadline,
                  struct error *err);

/* The same, for a command whose result says nothing. */
int qmp_run(struct qmp *qmp, const char *command, json_t *arguments, int fd, int64_t deadline,
            struct error *err);

int qmp_await_event(struct qmp *qmp, const char *event, int64_t deadline, struct error *err);
void qmp_close(struct qmp *qmp);
