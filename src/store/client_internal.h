/* What the files of the store's client share. */
#pragma once

#include "store/client.h"

/* Constant once attached and configured. */
struct store {
    char *path;
    char *program;
    int dir;
    int pidfd;
    int halted; /* an eventfd; see store_remote_halt() */
    enum store_block block;
    struct buffer settings;
};
