#include "store/ublk_pool.h"

#include "base/log.h"
#include "base/memory.h"
#include "store/ublk_control.h"

struct attachment {
    struct ublk_device *device;
    char slot[];
};

struct ublk_pool {
    const char *data_dir;
    struct slots *slots;

    pthread_mutex_t start_lock; /* guards the ring, which is constant once there is one */
    struct ublk_ring *ring;

    pthread_mutex_t lock; /* guards the rest */
    struct map attachments;
    struct ublk_device *spares[UBLK_SPARE_LIMIT]; /* the oldest first */
    size_t spare_count;
};

struct ublk_pool *ublk_pool_open(const char *data_dir, struct slots *slots)
{
    struct error err;
    if (ublk_host_clear(data_dir, &err) < 0)
        log_warn("%s", err.message);
    struct ublk_pool *pool = xmalloc(sizeof(*pool));
    *pool = (struct ublk_pool){ .data_dir = data_dir, .slots = slots };
    return pool;
}

static void destroy_one(void *devices, size_t index)
{
    ublk_device_destroy(((struct ublk_device **)devices)[index]);
}

int ublk_pool_close(struct ublk_pool *pool, struct error *err)
{
    size_t count = pool->attachments.count;
    AUTO_FREE void **attachments = map_values(&pool->attachments);
    AUTO_FREE struct ublk_device **devices = xcalloc(count + 1, sizeof(struct ublk_device *));
    for (size_t i = 0; i < count; i++)
        devices[i] = ublk_pool_detach(pool, ((struct attachment *)attachments[i])->slot);
    thread_for_each(count, UBLK_REMOVALS_AT_ONCE, destroy_one, devices);
    thread_for_each(pool->spare_count, UBLK_REMOVALS_AT_ONCE, destroy_one, pool->spares);

    if (pool->ring &&
        (ublk_ring_stop(pool->ring, err) < 0 || ublk_host_clear(pool->data_dir, err) < 0))
        return -1;
    free(pool);
    return 0;
}

static struct ublk_ring *ensure_ring(struct ublk_pool *pool, struct error *err)
{
    LOCK(&pool->start_lock);
    uint64_t owner;
    if (!pool->ring && ublk_owner_of(pool->data_dir, &owner, err) == 0 &&
        ublk_host_prepare(owner, err) == 0)
        pool->ring = ublk_ring_start(pool->slots, owner, err);
    return pool->ring;
}

static struct ublk_device *remove_spare(struct ublk_pool *pool, size_t index)
{
    struct ublk_device *device = pool->spares[index];
    for (pool->spare_count--; index < pool->spare_count; index++)
        pool->spares[index] = pool->spares[index + 1];
    return device;
}

/* Before Linux 6.16 a device cannot change its size. */
static struct ublk_device *take_spare(struct ublk_pool *pool, uint64_t size)
{
    LOCK(&pool->lock);
    for (size_t i = pool->spare_count; i-- > 0;)
        if (ublk_device_fits(pool->spares[i], size))
            return remove_spare(pool, i);
    return NULL;
}

static struct ublk_device *take_oldest_spare(struct ublk_pool *pool)
{
    LOCK(&pool->lock);
    return pool->spare_count > 0 ? remove_spare(pool, 0) : NULL;
}

static struct ublk_device *obtain(struct ublk_pool *pool, uint64_t size, struct error *err)
{
    struct ublk_device *spare = take_spare(pool, size);
    if (spare)
        return spare;
    struct ublk_ring *ring = ensure_ring(pool, err);
    struct ublk_device *device = ring ? ublk_device_create(ring, size, err) : NULL;
    /* The kernel's limit counts the spares of other sizes too. */
    if (device || !ring || err->kind != ERROR_EXHAUSTED || !(spare = take_oldest_spare(pool)))
        return device;
    ublk_device_destroy(spare);
    return ublk_device_create(ring, size, err);
}

static int record(struct ublk_pool *pool, const char *name, struct ublk_device *device,
                  struct buffer *path, struct error *err)
{
    LOCK(&pool->lock);
    /* Looked up under the lock: a slot that is closed after this has its device detached. */
    AUTO_SLOT struct slot *slot = slot_get(pool->slots, name, err);
    if (!slot)
        return -1;
    if (map_get(&pool->attachments, name) || !ublk_device_fits(device, slot_size(slot, ROLE_DISK)))
        return error_set(err, ERROR_CONFLICT, "slot %s cannot take another device", name);
    struct attachment *attachment = xmalloc(sizeof(*attachment) + strlen(name) + 1);
    attachment->device = device;
    memcpy(attachment->slot, name, strlen(name) + 1);
    map_put(&pool->attachments, attachment->slot, attachment);
    ublk_device_show(device, slot);
    buffer_append_text(path, ublk_device_path(device));
    return 0;
}

int ublk_pool_attach(struct ublk_pool *pool, const char *slot, struct buffer *path,
                     struct error *err)
{
    AUTO_SLOT struct slot *held = slot_get(pool->slots, slot, err);
    struct ublk_device *device = held ? obtain(pool, slot_size(held, ROLE_DISK), err) : NULL;
    if (device && record(pool, slot, device, path, err) == 0)
        return 0;
    ublk_device_destroy(device);
    return -1;
}

void ublk_pool_find(struct ublk_pool *pool, const char *slot, struct buffer *path)
{
    LOCK(&pool->lock);
    const struct attachment *attachment = map_get(&pool->attachments, slot);
    if (attachment)
        buffer_append_text(path, ublk_device_path(attachment->device));
}

int ublk_pool_check_whole(struct ublk_pool *pool, const char *slot, struct error *err)
{
    LOCK(&pool->lock);
    const struct attachment *attachment = map_get(&pool->attachments, slot);
    int lost = attachment ? ublk_device_lost_write(attachment->device) : 0;
    return lost ? error_system(err, lost, "a snapshot would lack a write that its disk lost") : 0;
}

struct ublk_device *ublk_pool_detach(struct ublk_pool *pool, const char *slot)
{
    LOCK(&pool->lock);
    AUTO_FREE struct attachment *attachment = map_remove(&pool->attachments, slot);
    return attachment ? attachment->device : NULL;
}

struct ublk_device *ublk_pool_recycle(struct ublk_pool *pool, struct ublk_device *device)
{
    LOCK(&pool->lock);
    struct ublk_device *oldest =
        pool->spare_count == UBLK_SPARE_LIMIT ? remove_spare(pool, 0) : NULL;
    pool->spares[pool->spare_count++] = device;
    return oldest;
}
