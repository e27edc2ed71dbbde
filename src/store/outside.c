#include "store/outside.h"

#include "base/memory.h"
#include "base/thread.h"
#include "store/layout.h"

struct outside {
    struct cache *cache;
    pthread_mutex_t lock; /* guards the rest */
    json_t *settings;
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
    json_decref(outside->settings);
    free(outside);
}

int outside_configure(struct outside *outside, json_t *settings, struct error *err)
{
    json_int_t cache_size = json_integer_value(json_object_get(settings, "cacheSize"));
    if (cache_size <= 0)
        return error_set(err, ERROR_INVALID, "the store was given no size for its cache");
    cache_set_limit(outside->cache, cache_size);
    LOCK(&outside->lock);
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
