/*
 * There is a shelf for each template and each model that has been asked for lately. Every request
 * that finds its shelf empty makes it want one more, except the first, since most snapshots are
 * used once. What has lain there untouched for a whole pool.shrink_after is wanted no longer.
 *
 * Shelves share pool.memory by filling to a common level, so a template that is much asked for
 * cannot crowd out the others. The floors of `base` come on top.
 */
#include "sandbox/pool.h"

#include <sys/sysinfo.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/metrics.h"
#include "sandbox/internal.h"

/* A request is followed by others, and a refill would compete with them for the CPU. */
#define QUIET_TIME (50 * MILLISECOND)
/* Under steady traffic it is never quiet, so a refill waits no longer than this. */
#define LONGEST_WAIT (2 * SECOND)
#define RETRY_TIME (5 * SECOND)
#define FILLER_LIMIT 8
#define SHELF_LIMIT 256
#define WANT_LIMIT 1024

/* They are cheap, and shorten the wakes that pressure causes, so they are the last to go. */
#define VITAL_SPARES 2
#define SPARE_COST ((int64_t)(12 * MiB))

enum fitness {
    FITNESS_UNKNOWN,
    FITNESS_FIT,
    FITNESS_UNFIT, /* or deleted */
};

struct shelf {
    TAILQ_ENTRY(shelf) link;
    char template[ID_SIZE]; /* a snapshot; empty for spares */
    enum template_kind kind;
    struct vm_model model; /* of spares; it holds the needs */
    enum fitness fitness;

    struct buffer items; /* of void *; the newest, which is last, goes first */
    size_t making;
    int64_t cost; /* of one, as last measured */
    int64_t retry_at;

    size_t floor;
    size_t extra;  /* wanted beyond that */
    size_t fewest; /* that it has held in this period */
    bool asked;    /* in this period */
    int64_t period_end;
};

struct pool {
    struct fleet *fleet;
    pthread_t fillers[FILLER_LIMIT];
    size_t filler_count;
    _Atomic int64_t quiet_at;

    pthread_mutex_t lock; /* all below */
    pthread_cond_t changed;
    TAILQ_HEAD(, shelf) shelves;
    size_t shelf_count;
    bool stopping;
    unsigned starts;     /* in progress */
    int64_t short_since; /* when a shelf was first found short, or 0 */
    int64_t room, plenty;
    bool lacks_room; /* for something that is wanted */
};

/* Something that has been taken off a shelf, or nothing. */
struct item {
    void *pointer;
    bool is_warm;
};

static size_t count_of(const struct shelf *shelf)
{
    return shelf->items.len / sizeof(void *);
}

static struct item take_from(struct shelf *shelf)
{
    struct item item = { .is_warm = *shelf->template };
    if (count_of(shelf) > 0) {
        item.pointer = ((void **)shelf->items.data)[count_of(shelf) - 1];
        shelf->items.len -= sizeof(void *);
    }
    shelf->fewest = MIN(shelf->fewest, count_of(shelf));
    return item;
}

static bool discard(struct item item)
{
    if (item.pointer && item.is_warm)
        sandbox_discard(item.pointer);
    else
        vm_destroy(item.pointer);
    return item.pointer;
}

/* Shelves. All of these need the lock. */

static struct shelf *find_shelf(struct pool *pool, const char *template,
                                const struct vm_model *model)
{
    struct shelf *shelf;
    TAILQ_FOREACH (shelf, &pool->shelves, link) {
        if (text_equal(shelf->template, template) &&
            (!model || vm_model_equal(&shelf->model, model)))
            break;
    }
    return shelf;
}

static struct shelf *add_shelf(struct pool *pool, const char *template,
                               const struct vm_model *model)
{
    struct shelf *shelf = xmalloc(sizeof(*shelf));
    *shelf = (struct shelf){
        .model = model ? *model : (struct vm_model){ 0 },
        .fitness = model ? FITNESS_FIT : FITNESS_UNKNOWN,
        .cost = model ? SPARE_COST : START_COST,
        .period_end = deadline_in(pool->fleet->config.pool_shrink_after),
    };
    json_incref(shelf->model.needs);
    TEXT_COPY(shelf->template, template);
    TAILQ_INSERT_TAIL(&pool->shelves, shelf, link);
    pool->shelf_count++;
    return shelf;
}

static void remove_shelf(struct pool *pool, struct shelf *shelf)
{
    TAILQ_REMOVE(&pool->shelves, shelf, link);
    pool->shelf_count--;
    buffer_free(&shelf->items);
    json_decref(shelf->model.needs);
    free(shelf);
}

/* Ends the periods that are over, and gives the time when the next is. */
static int64_t age_shelves(struct pool *pool)
{
    int64_t now = clock_now(), due = NEVER;
    for (struct shelf *shelf = TAILQ_FIRST(&pool->shelves), *next; shelf; shelf = next) {
        next = TAILQ_NEXT(shelf, link);
        if (shelf->period_end <= now) {
            if (!shelf->asked && !shelf->floor && !count_of(shelf) && !shelf->making) {
                remove_shelf(pool, shelf);
                continue;
            }
            shelf->extra -= shelf->asked ? MIN(shelf->fewest, shelf->extra) : shelf->extra;
            shelf->fewest = count_of(shelf);
            shelf->asked = false;
            shelf->period_end = now + pool->fleet->config.pool_shrink_after;
        }
        due = MIN(due, shelf->period_end);
    }
    return due;
}

/* The most that any shelf may hold beyond its floor. */
static size_t common_level(const struct pool *pool)
{
    int64_t left = (int64_t)pool->fleet->config.pool_memory;
    for (size_t level = 0;; level++) {
        int64_t layer = 0;
        const struct shelf *shelf;
        TAILQ_FOREACH (shelf, &pool->shelves, link)
            layer += shelf->extra > level ? shelf->cost : 0;
        if (layer == 0 || (left -= layer) < 0)
            return level;
    }
}

static size_t target_of(const struct shelf *shelf, size_t level)
{
    return shelf->floor + MIN(shelf->extra, level);
}

static struct item take_surplus(struct pool *pool, size_t level)
{
    struct shelf *shelf;
    TAILQ_FOREACH (shelf, &pool->shelves, link) {
        if (count_of(shelf) > target_of(shelf, level))
            return take_from(shelf);
    }
    return (struct item){ 0 };
}

/* Spares take a twentieth of the time to make, so they go first unless a template has none left. */
static size_t precedence(const struct shelf *shelf)
{
    size_t held = count_of(shelf) + shelf->making;
    return *shelf->template ? held * WANT_LIMIT * 2 : held + 1;
}

static struct shelf *most_needed(struct pool *pool, size_t level)
{
    struct shelf *shelf, *neediest = NULL;
    pool->lacks_room = false;
    TAILQ_FOREACH (shelf, &pool->shelves, link) {
        size_t held = count_of(shelf) + shelf->making;
        if (held >= target_of(shelf, level) || shelf->retry_at > clock_now() ||
            (shelf->fitness == FITNESS_UNKNOWN && shelf->making))
            continue;
        bool vital = !*shelf->template && held < VITAL_SPARES;
        if (pool->room < shelf->cost + (vital ? 0 : pool->plenty))
            pool->lacks_room = true;
        else if (!neediest || precedence(shelf) < precedence(neediest))
            neediest = shelf;
    }
    return neediest;
}

/* Filling */

static struct vm *make_spare(struct fleet *fleet, const struct vm_model *model, struct error *err)
{
    struct vm *vm = vm_spawn(fleet, model, VM_BACKGROUND, err);
    if (vm)
        vm->machine->ops->set_background(vm->machine, false);
    return vm;
}

/* Gives 1 and a sandbox, or 0 if the template cannot be warmed or has been deleted. */
static int make_warm(struct fleet *fleet, const struct shelf *order, struct sandbox **out,
                     struct error *err)
{
    AUTO_SNAPSHOT struct snapshot *template =
        snapshot_find(fleet->config.snapshots, order->template);
    int fit = template != NULL;
    if (fit && order->fitness == FITNESS_UNKNOWN)
        fit = warming_rehearse(fleet, template, order->kind, true, err);
    if (fit > 0 && !(*out = warming_make(fleet, template, order->kind, true, err)))
        return -1;
    return fit;
}

/* The caller has counted it in `making`, which keeps the shelf, and order is a copy of that. */
static int stock(struct pool *pool, struct shelf *shelf, const struct shelf *order,
                 struct error *err)
{
    struct sandbox *warm = NULL;
    struct vm *vm = NULL;
    int made = -1;
    if (*order->template)
        made = make_warm(pool->fleet, order, &warm, err);
    else if ((vm = make_spare(pool->fleet, &order->model, err)))
        made = 1;
    void *item = warm ? (void *)warm : vm;
    uint64_t cost = item ? gauge_machine(pool->fleet->gauge, (warm ? warm->vm : vm)->name).own : 0;

    LOCK(&pool->lock);
    shelf->making--;
    pthread_cond_broadcast(&pool->changed);
    if (made < 0) {
        shelf->retry_at = deadline_in(RETRY_TIME);
        return -1;
    }
    if (made == 0) {
        shelf->fitness = FITNESS_UNFIT;
        shelf->extra = 0;
        return 0;
    }
    if (shelf->fitness == FITNESS_UNKNOWN)
        shelf->fitness = FITNESS_FIT;
    shelf->cost = (int64_t)MAX(cost, MiB);
    buffer_append(&shelf->items, &item, sizeof(item));
    return 0;
}

/* A filler's next job: something to discard, or a shelf to stock. */
struct job {
    struct item surplus;
    struct shelf *shelf;
    struct shelf order;
};

static bool await_job(struct pool *pool, struct job *out)
{
    LOCK(&pool->lock);
    while (!pool->stopping) {
        int64_t now = clock_now(), due = MIN(age_shelves(pool), now + RETRY_TIME);
        size_t level = common_level(pool);
        *out = (struct job){ take_surplus(pool, level) };
        if (out->surplus.pointer)
            return true;

        struct shelf *shelf = most_needed(pool, level);
        pool->short_since = shelf ? pool->short_since ?: now : 0;
        if (shelf) {
            int64_t quiet_at = pool->starts ? NEVER : pool->quiet_at;
            due = MIN(due, MIN(quiet_at, pool->short_since + LONGEST_WAIT));
        }
        if (shelf && due <= now) {
            shelf->making++;
            pool->room -= shelf->cost;
            *out = (struct job){ .shelf = shelf, .order = *shelf };
            return true;
        }
        condition_wait(&pool->changed, &pool->lock, due);
    }
    return false;
}

static void fill(void *pointer)
{
    struct pool *pool = pointer;
    struct error err;
    for (struct job job; await_job(pool, &job);) {
        if (!discard(job.surplus) && stock(pool, job.shelf, &job.order, &err) < 0 &&
            !pool->fleet->halted)
            log_warn("fill the pool: %s", err.message);
    }
}

struct pool *pool_new(struct fleet *fleet)
{
    struct pool *pool = xcalloc(1, sizeof(*pool));
    pool->fleet = fleet;
    TAILQ_INIT(&pool->shelves);
    return pool;
}

static bool has_room(struct pool *pool)
{
    LOCK(&pool->lock);
    return pool->room >= START_COST + pool->plenty;
}

static void lay_floors(struct pool *pool, const struct snapshot *template,
                       const struct vm_model *model, void *first)
{
    LOCK(&pool->lock);
    struct shelf *spares = find_shelf(pool, "", model) ?: add_shelf(pool, "", model);
    spares->floor = pool->fleet->config.pool_spares;
    struct shelf *shelf = add_shelf(pool, template->id, NULL);
    shelf->kind = TEMPLATE_BUILT;
    shelf->fitness = FITNESS_FIT;
    shelf->floor = pool->fleet->config.pool_size;
    if (first)
        buffer_append(&shelf->items, &first, sizeof(first));
}

int pool_start(struct pool *pool, struct snapshot *template, struct error *err)
{
    const struct fleet_config *config = &pool->fleet->config;
    AUTO_CONTENTS struct snapshot_contents contents = { 0 };
    struct vm_model model;
    /* This also proves that it can be started at all. */
    if (snapshot_read(template, &contents, err) < 0 ||
        vm_choose_model(pool->fleet, &contents, false, &model, err) < 0 ||
        warming_rehearse(pool->fleet, template, TEMPLATE_BUILT, false, err) < 0)
        return -1;

    /* Not in the background, where the guests that are at work already could starve it. */
    struct sandbox *first = NULL;
    if (config->pool_size && has_room(pool) &&
        !(first = warming_make(pool->fleet, template, TEMPLATE_BUILT, false, err)))
        return -1;
    lay_floors(pool, template, &model, first);

    size_t fillers = MIN(MAX(get_nprocs() / 2, 1), FILLER_LIMIT);
    for (; pool->filler_count < fillers; pool->filler_count++) {
        if (thread_start(&pool->fillers[pool->filler_count], "pool", fill, pool, err) < 0)
            return -1;
    }
    return 0;
}

/* Taking */

static void *take(struct pool *pool, const char *template, enum template_kind kind,
                  const struct vm_model *model)
{
    LOCK(&pool->lock);
    struct shelf *shelf = find_shelf(pool, template, model);
    if (!shelf && pool->shelf_count < SHELF_LIMIT) {
        shelf = add_shelf(pool, template, model);
        shelf->kind = kind;
        shelf->asked = true;
        return NULL;
    }
    if (!shelf || shelf->fitness == FITNESS_UNFIT)
        return NULL;
    shelf->asked = true;
    void *item = take_from(shelf).pointer;
    shelf->extra += !item && shelf->extra < WANT_LIMIT;
    return item;
}

static void *count_taking(const char *kind, void *item)
{
    static struct metric takings = {
        "ramet_pool_requests_total",
        METRIC_COUNTER,
        "Times that a pool was asked for a warm sandbox or a spare machine.",
        { "kind", "outcome" }
    };
    metric_add(&takings, LABELS(kind, item ? "hit" : "miss"), 1);
    return item;
}

struct sandbox *pool_take_warm(struct pool *pool, const struct snapshot *template,
                               enum template_kind kind)
{
    return pool->fleet->config.pool_size
               ? count_taking("warm", take(pool, template->id, kind, NULL))
               : NULL;
}

struct vm *pool_take_spare(struct pool *pool, const struct vm_model *model)
{
    return pool->fleet->config.pool_spares ? count_taking("spare", take(pool, "", 0, model)) : NULL;
}

struct pool_stock pool_count(struct pool *pool)
{
    struct pool_stock stock = { 0 };
    LOCK(&pool->lock);
    const struct shelf *shelf;
    TAILQ_FOREACH (shelf, &pool->shelves, link) {
        *(*shelf->template ? &stock.warm : &stock.spares) += count_of(shelf);
        stock.memory += count_of(shelf) * shelf->cost;
    }
    return stock;
}

void pool_forget(struct pool *pool, const struct snapshot *template)
{
    LOCK(&pool->lock);
    struct shelf *shelf = find_shelf(pool, template->id, NULL);
    if (shelf) {
        shelf->extra = 0;
        pthread_cond_signal(&pool->changed);
    }
}

void pool_start_began(struct pool *pool)
{
    LOCK(&pool->lock);
    pool->starts++;
}

void pool_start_ended(struct pool *pool)
{
    pool_note_call(pool);
    LOCK(&pool->lock);
    pool->starts--;
    if (most_needed(pool, WANT_LIMIT))
        pthread_cond_broadcast(&pool->changed);
}

void pool_note_call(struct pool *pool)
{
    pool->quiet_at = deadline_in(QUIET_TIME);
}

void pool_set_room(struct pool *pool, int64_t room, int64_t plenty)
{
    LOCK(&pool->lock);
    bool gained = room > pool->room;
    pool->room = room;
    pool->plenty = plenty;
    if (gained && pool->lacks_room)
        pthread_cond_broadcast(&pool->changed);
}

/* From the shelf that holds the most memory. */
static struct item take_dispensable(struct pool *pool, size_t spares_kept)
{
    LOCK(&pool->lock);
    struct shelf *shelf, *fullest = NULL;
    int64_t most = 0;
    TAILQ_FOREACH (shelf, &pool->shelves, link) {
        int64_t held = (int64_t)count_of(shelf) * shelf->cost;
        if (held > most && (*shelf->template || count_of(shelf) > spares_kept)) {
            most = held;
            fullest = shelf;
        }
    }
    if (!fullest)
        return (struct item){ 0 };
    pool->lacks_room = true;
    return take_from(fullest);
}

bool pool_shed(struct pool *pool, bool pressed)
{
    return discard(take_dispensable(pool, pressed ? 0 : VITAL_SPARES));
}

void pool_drain(struct pool *pool)
{
    while (pool_shed(pool, true))
        continue;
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
    for (struct shelf *shelf = TAILQ_FIRST(&pool->shelves), *next; shelf; shelf = next) {
        next = TAILQ_NEXT(shelf, link);
        remove_shelf(pool, shelf);
    }
    free(pool);
}
