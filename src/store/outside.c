#include "store/outside.h"

#include "base/memory.h"
#include "base/thread.h"
#include "http/reach.h"
#include "store/layout.h"

struct outside {
    struct cache *cache;
    pthread_mutex_t lock; /* guards the rest */
    json_t *settings;
    struct remote_store *remote;
};

struct outside *outside_open(const char *data_dir, struct error *err)
{
    AUTO_FREE char *folder = xasprintf("%s/" CACHE_FOLDER, data_dir);
    AUTO_FREE struct outside *outside = xcalloc(1, sizeof(*outside));
    outside->cache = cache_open(folder, err);
    return outside->cache ? take_pointer(&outside) : NULL;
}

void outside_close(struct outside *outside)
{
    if (!outside)
        return;
    cache_files_finish();
    cache_close(outside->cache);
    remote_release(&outside->remote);
    json_decref(outside->settings);
    free(outside);
}

int outside_configure(struct outside *outside, json_t *settings, struct error *err)
{
    json_int_t cache_size = json_integer_value(json_object_get(settings, "cacheSize"));
    if (cache_size <= 0)
        return error_set(err, ERROR_INVALID, "the store was given no size for its cache");
    const json_t *wanted = json_object_get(settings, "remote");
    AUTO_REMOTE struct remote_store *remote = wanted ? remote_open(wanted, err) : NULL;
    if (wanted && !remote)
        return -1;
    cache_set_limit(outside->cache, cache_size);
    reach_allow(json_get_text(settings, "allowPrivate", NULL));

    LOCK(&outside->lock);
    if (!json_equal(wanted, json_object_get(outside->settings, "remote"))) {
        if (outside->remote)
            remote_stop(outside->remote);
        remote_release(&outside->remote);
        outside->remote = take_pointer(&remote);
    }
    json_decref(outside->settings);
    outside->settings = json_incref(settings);
    return 0;
}

json_t *outside_settings(struct outside *outside)
{
    LOCK(&outside->lock);
    return json_incref(outside->settings);
}

struct cache *outside_cache(struct outside *outside)
{
    return outside->cache;
}

struct remote_store *outside_remote(struct outside *outside, struct error *err)
{
    LOCK(&outside->lock);
    if (!outside->remote)
        error_fill(err, ERROR_DISCONNECTED, "it is in the remote, and store.remote is not set");
    return remote_hold(outside->remote);
}

void outside_stop(struct outside *outside)
{
    LOCK(&outside->lock);
    if (outside->remote)
        remote_stop(outside->remote);
}
