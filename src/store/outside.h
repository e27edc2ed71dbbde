/*
 * What the store needs to reach data that lies elsewhere: the cache, the remote, and the
 * settings that the latest server gave it. Every call is safe from any thread.
 */
#pragma once

#include "base/json.h"
#include "store/cache_file.h"
#include "store/remote/remote.h"

struct outside;

struct outside *outside_open(const char *data_dir, struct error *err);

/* Every foreign layer must be closed. NULL is fine. */
void outside_close(struct outside *outside);

/* Takes what store_configure() was given. */
int outside_configure(struct outside *outside, json_t *settings, struct error *err);

/* A new reference to those settings, which are never changed. NULL before there are any. */
json_t *outside_settings(struct outside *outside);

struct cache *outside_cache(struct outside *outside);

/* Gives a hold on the remote. With none it fails as if that were out of reach. */
struct remote_store *outside_remote(struct outside *outside, struct error *err);

/* Cuts short whatever waits for the remote, because the store is ending. */
void outside_stop(struct outside *outside);
