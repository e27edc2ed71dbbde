/* Where the store keeps things, under the data folder. */
#pragma once

#define LAYERS_FOLDER "store/layers"
#define SNAPSHOTS_FOLDER "store/snapshots"
#define CACHE_FOLDER "store/cache"
#define NODE_FILE "store/node"
#define LOG_FILE "store.log"

/* Closed to other users, which is what keeps them from the socket and the guests' files. */
#define RUN_FOLDER "run/store"
#define LOCK_FILE RUN_FOLDER "/lock"
#define SOCKET_FILE RUN_FOLDER "/socket"
#define MOUNT_FOLDER RUN_FOLDER "/slots"
