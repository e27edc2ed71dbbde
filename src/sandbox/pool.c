#include "sandbox/pool.h"

#include <sys/sysinfo.h>

#include "base/log.h"
#include "base/memory.h"
#include "sandbox/internal.h"

#define EXERCISE "true"
#define EXERCISE_PATIENCE (120 * SECOND)
#define SETTLE_TIME (20 * MILLISECOND)

/* A start is followed by its first requests, and a refill would compete with them for the CPU. */
#define QUIET_TIME (50 * MILLISECOND)
/* Under steady traffic it is never quiet, so a refill waits no longer than this. */
#define LONGEST_WAIT (2 * SECOND)
#define RETRY_TIME (5 * SECOND)
#define FILLER_LIMIT 8

enum kind {
    WARM,
    SPARE,
    KIND_COUNT
};

struct shelf {
    void **items;
    size_t count;
    size_t making;
    size_t wanted;
};

struct pool {
    struct fleet *fleet;
    struct snapshot *template;
    struct shape shape;
    struct buffer working_set;
    pthread_t fillers[FILLER_LIMIT];
    size_t filler_count;

    pthread_mutex_t lock; /* all below */
    pthread_cond_t changed;
    struct shelf shelves[KIND_COUNT];
    bool stopping;
    unsigned starts; /* in progress */
    int64_t quiet_at;
    int64_t short_since; /* when a shelf was first found short, or 0 */
    int64_t retry_at;
};

/* Leaves it parked, after the work that its kernel has put off. */
static int exercise(struct sandbox *sandbox, struct error *err)
{
    if (lifecycle_move(sandbox, RESIDENCY_RUNNING, err) < 0 ||
        guest_exercise(sandbox->guest, EXERCISE, deadline_in(EXERCISE_PATIENCE), err) < 0)
        return -1;
    clock_sleep(SETTLE_TIME);
    return lifecycle_move(sandbox, RESIDENCY_PARKED, err);
}

static void *make_warm(struct pool *pool, struct error *err)
{
    struct sandbox *sandbox =
        sandbox_start(pool->fleet, pool->template, DEFAULT_OPTIONS, true, err);
    if (!sandbox)
        return NULL;
    /* Only the second round takes the paths that its client will: those of waking when parked. */
    for (int round = 0; round < 2; round++) {
        if (exercise(sandbox, err) < 0) {
            sandbox_discard(sandbox);
            return NULL;
        }
    }
    lifecycle_remember(sandbox, NULL, false); /* its slot has the layers; now, not at create */
    sandbox->background = false;
    sandbox->vm->machine->ops->set_background(sandbox->vm->machine, false);
    return sandbox;
}

static void *make_spare(struct pool *pool, struct error *err)
{
    struct vm *vm = vm_spawn(pool->fleet, &pool->shape, VM_BACKGROUND, err);
    if (vm)
        vm->machine->ops->set_background(vm->machine, false);
    return vm;
}

static void discard_warm(void *sandbox)
{
    sandbox_discard(sandbox);
}

static void discard_spare(void *vm)
{
    vm_destroy(vm);
}

static const struct {
    void *(*make)(struct pool *pool, struct error *err);
    void (*discard)(void *item);
} kinds[KIND_COUNT] = {
    [WARM] = { make_warm, discard_warm },
    [SPARE] = { make_spare, discard_spare },
};

/* The caller has counted it in `making`. */
static int stock(struct pool *pool, enum kind kind, struct error *err)
{
    void *item = kinds[kind].make(pool, err);
    LOCK(&pool->lock);
    struct shelf *shelf = &pool->shelves[kind];
    shelf->making--;
    if (!item) {
        pool->retry_at = deadline_in(RETRY_TIME);
        return -1;
    }
    shelf->items[shelf->count++] = item;
    return 0;
}

/* Spares take a twentieth of the time to make, so they go first unless no warm one is left. */
static enum kind most_needed(const struct pool *pool)
{
    const struct shelf *warm = &pool->shelves[WARM], *spare = &pool->shelves[SPARE];
    size_t warm_count = warm->count + warm->making;
    if (warm_count < warm->wanted && warm_count == 0)
        return WARM;
    if (spare->count + spare->making < spare->wanted)
        return SPARE;
    return warm_count < warm->wanted ? WARM : KIND_COUNT;
}

/* Gives KIND_COUNT when the pool stops. */
static enum kind await_need(struct pool *pool)
{
    LOCK(&pool->lock);
    while (!pool->stopping) {
        enum kind kind = most_needed(pool);
        int64_t now = clock_now(), due = NEVER;
        pool->short_since = kind == KIND_COUNT ? 0 : pool->short_since ?: now;
        if (kind != KIND_COUNT) {
            due = MIN(pool->starts ? NEVER : pool->quiet_at, pool->short_since + LONGEST_WAIT);
            due = MAX(due, pool->retry_at);
        }
        if (due <= now) {
            pool->shelves[kind].making++;
            return kind;
        }
        condition_wait(&pool->changed, &pool->lock, due);
    }
    return KIND_COUNT;
}

static void fill(void *pointer)
{
    struct pool *pool = pointer;
    struct error err;
    for (enum kind kind; (kind = await_need(pool)) != KIND_COUNT;) {
        if (stock(pool, kind, &err) < 0)
            log_warn("fill the pool: %s", err.message);
    }
}

struct pool *pool_new(struct fleet *fleet)
{
    struct pool *pool = xcalloc(1, sizeof(*pool));
    pool->fleet = fleet;
    pool->shelves[WARM].wanted = fleet->config.pool_size;
    pool->shelves[SPARE].wanted = fleet->config.pool_spares;
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        pool->shelves[kind].items = xcalloc(pool->shelves[kind].wanted, sizeof(void *));
    return pool;
}

/* Also proves that the template can be started at all. */
static int rehearse(struct pool *pool, struct snapshot *template, struct error *err)
{
    struct sandbox *sandbox = sandbox_start(pool->fleet, template, DEFAULT_OPTIONS, false, err);
    if (!sandbox)
        return -1;
    struct machine *machine = sandbox->vm->machine;
    int result = guest_exercise(sandbox->guest, NULL, deadline_in(EXERCISE_PATIENCE), err);
    if (result == 0)
        result = machine->ops->touched(machine, &pool->working_set, err);
    sandbox_discard(sandbox);
    return result;
}

int pool_start(struct pool *pool, struct snapshot *template, struct error *err)
{
    AUTO_CONTENTS struct snapshot_contents contents = { 0 };
    if (snapshot_read(template, &contents, err) < 0 || rehearse(pool, template, err) < 0)
        return -1;
    pool->template = snapshot_hold(template);
    pool->shape = contents.shape;

    if (pool->shelves[WARM].wanted > 0) {
        pool->shelves[WARM].making++;
        if (stock(pool, WARM, err) < 0)
            return -1;
    }
    size_t fillers = MIN(MAX(get_nprocs() / 2, 1), FILLER_LIMIT);
    for (; pool->filler_count < fillers; pool->filler_count++) {
        if (thread_start(&pool->fillers[pool->filler_count], "pool", fill, pool, err) < 0)
            return -1;
    }
    return 0;
}

static void *take(struct pool *pool, enum kind kind)
{
    LOCK(&pool->lock);
    struct shelf *shelf = &pool->shelves[kind];
    return shelf->count > 0 ? shelf->items[--shelf->count] : NULL;
}

struct sandbox *pool_take_warm(struct pool *pool, const struct snapshot *snapshot)
{
    return snapshot == pool->template ? take(pool, WARM) : NULL;
}

struct vm *pool_take_spare(struct pool *pool, const struct shape *shape)
{
    return shape_equal(shape, &pool->shape) ? take(pool, SPARE) : NULL;
}

const struct buffer *pool_working_set(struct pool *pool, const struct shape *shape)
{
    return shape_equal(shape, &pool->shape) ? &pool->working_set : NULL;
}

void pool_start_began(struct pool *pool)
{
    LOCK(&pool->lock);
    pool->starts++;
}

void pool_start_ended(struct pool *pool)
{
    LOCK(&pool->lock);
    pool->starts--;
    pool->quiet_at = deadline_in(QUIET_TIME);
    if (most_needed(pool) != KIND_COUNT)
        pthread_cond_broadcast(&pool->changed);
}

void pool_drain(struct pool *pool)
{
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        for (void *item; (item = take(pool, kind));)
            kinds[kind].discard(item);
    }
    LOCK(&pool->lock);
    pthread_cond_broadcast(&pool->changed);
}

void pool_stop(struct pool *pool)
{
    {
        LOCK(&pool->lock);
        pool->stopping = true;
        pthread_cond_broadcast(&pool->changed);
    }
    while (pool->filler_count > 0)
        pthread_join(pool->fillers[--pool->filler_count], NULL);
    pool_drain(pool);
}

void pool_free(struct pool *pool)
{
    snapshot_release(pool->template);
    buffer_free(&pool->working_set);
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        free(pool->shelves[kind].items);
    free(pool);
}
