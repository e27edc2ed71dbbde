/* The store's side of the protocol. */
#pragma once

#include "store/merger.h"
#include "store/mount.h"
#include "store/remote/calls.h"
#include "store/ublk_pool.h"

/* What calls act on. */
struct store_state {
    struct roots *snapshots;
    struct slots *slots;
    struct merger *merger;
    struct mount *mount;
    struct ublk_pool *devices;
    struct outside *outside;
    struct remote_calls *remote;
};

/* Answers a connection's requests until it ends. Does not close it. */
void calls_serve(const struct store_state *state, int fd);
