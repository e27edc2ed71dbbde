/* What the files of the store's client share. */
#pragma once

#include <stdatomic.h>

#include "store/client.h"

enum store_care {
    STORE_UNWATCHED,
    STORE_WATCHED,
    STORE_RESTARTING, /* it may answer already, but has no settings yet */
};

/* Constant once attached and configured, but for `care`. */
struct store {
    char *path;
    char *program;
    int dir;
    int pidfd;
    int halted; /* an eventfd; see store_remote_halt() */
    enum store_block block;
    struct buffer settings;
    _Atomic enum store_care care;
};

/* Gives a connection for one call. If a watched store has died, it waits for the next. */
int store_connect(struct store *store, struct error *err);
