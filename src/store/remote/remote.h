/*
 * The remote: objects under keys, in S3 or in a shared folder. An object appears whole or not at
 * all, and every node sees a change once its call has returned. Safe from any thread.
 *
 * A missing object is ERROR_NOT_FOUND, and a remote that is out of reach is ERROR_DISCONNECTED.
 * While it is, one call at a time tries again and the others fail at once.
 */
#pragma once

#include <stdatomic.h>

#include "base/json.h"
#include "base/thread.h"

/* With whole set, len is only a limit. */
struct remote_range {
    uint64_t offset;
    size_t len;
    bool whole;
};

struct remote_object {
    const char *key;
    uint64_t size;
    int64_t modified;  /* on the wall clock */
    const char *stamp; /* changes when the object does */
};

typedef void remote_visit_fn(void *context, const struct remote_object *object);

struct remote_store;

struct remote_ops {
    int (*get)(struct remote_store *remote, const char *key, struct remote_range range,
               struct buffer *out, struct error *err);
    int (*put)(struct remote_store *remote, const char *key, const struct buffer *data,
               struct error *err);
    int (*remove)(struct remote_store *remote, const char *key, struct error *err);
    int (*list)(struct remote_store *remote, const char *folder, remote_visit_fn *visit,
                void *context, struct error *err);
    int (*discard_drafts)(struct remote_store *remote, int64_t before, struct error *err);
    void (*close)(struct remote_store *remote);
};

/* A back end's own struct starts with this, and fills in the ops. */
struct remote_store {
    const struct remote_ops *ops;
    char *url;
    atomic_size_t holders;
    atomic_bool stopping;

    pthread_mutex_t lock; /* guards the rest */
    bool down;
    int64_t next_try;
    struct error outage;
};

/*
 * Sends nothing yet. The settings are strings, and all but the first are for S3:
 *
 *   url                    s3://BUCKET/PREFIX or file:///FOLDER
 *   endpoint, region       optional
 *   addressing             optional: "path" or "virtual"
 *   accessKey, secretKey, sessionToken
 */
struct remote_store *remote_open(const json_t *settings, struct error *err);
struct remote_store *remote_hold(struct remote_store *remote);

/* Releases *held, if there is one, and leaves NULL. */
void remote_release(struct remote_store **held);

#define AUTO_REMOTE __attribute__((cleanup(remote_release)))

/* Makes the calls in progress, and all later ones, fail soon. */
void remote_stop(struct remote_store *remote);

/* These append to out. A range is read whole or not at all. */
int remote_get(struct remote_store *remote, const char *key, size_t limit, struct buffer *out,
               struct error *err);
int remote_get_range(struct remote_store *remote, const char *key, uint64_t offset, size_t len,
                     struct buffer *out, struct error *err);

/* Gives 1 or 0, for an object that is not empty. */
int remote_has(struct remote_store *remote, const char *key, struct error *err);

/* On return the object would survive power loss. With data NULL it is empty. */
int remote_put(struct remote_store *remote, const char *key, const struct buffer *data,
               struct error *err);

/* A missing object is fine. */
int remote_remove(struct remote_store *remote, const char *key, struct error *err);

/* Visits every object under a folder such as "packs/", at any depth and in no order. */
int remote_walk(struct remote_store *remote, const char *folder, remote_visit_fn *visit,
                void *context, struct error *err);

/* Removes what is left of puts that began before a wall time and never ended. */
int remote_discard_drafts(struct remote_store *remote, int64_t before, struct error *err);

/* The back ends. Each is given what follows its scheme in the URL. */
struct remote_store *s3_open(const char *location, const json_t *settings, struct error *err);
struct remote_store *folder_open(const char *location, const json_t *settings, struct error *err);
