/*
 * The emptiest of a few random nodes. Between reports a chooser adds what it has sent to a node
 * itself, or a burst would herd onto whichever looked best before it. Other choosers read the same
 * figures and so choose alike, unseen: each pick therefore counts once for each of them.
 */
#include "cluster/placement.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

#define CHOICES 4
#define WARM_CHOICES 2 /* more, among those that have the template */
#define REST (2 * SECOND)

/* A new sandbox is taken to need as much as the average, and at least this. */
#define NEW_MEMORY (64.0 * MiB)
#define NEW_THREADS 0.05

/* Each has some weight even while it is stored, since it may wake. */
#define STORED_MEMORY (8.0 * MiB)

/* As many runnable threads for each CPU count as much as all of the memory. */
#define FULL_LOAD 8.0

/* A node that has the template's blocks may be fuller by this share, and by so many sandboxes. */
#define WARM_SHARE 0.03
#define WARM_SANDBOXES 4

struct candidate {
    char id[ID_SIZE];
    struct load load;
    unsigned picks; /* since its report */
    int64_t picked_at;
    int64_t rests_until;
    size_t place; /* in the deck */
};

/* Of all the reports. */
struct totals {
    int64_t memory;
    int64_t runnable;
    int64_t running;
};

struct placement {
    uint64_t dice;
    size_t choosers;
    struct totals totals;
    struct map by_id;
    struct candidate **deck; /* in no order: each pick shuffles what it draws */
};

struct placement *placement_new(uint64_t seed)
{
    struct placement *placement = xmalloc(sizeof(*placement));
    *placement = (struct placement){ .dice = seed, .choosers = 1 };
    return placement;
}

void placement_free(struct placement *placement)
{
    while (placement->by_id.count > 0)
        placement_withdraw(placement, placement->deck[0]->id);
    free(placement->deck);
    free(placement);
}

static void lay(struct placement *placement, struct candidate *candidate, size_t place)
{
    placement->deck[place] = candidate;
    candidate->place = place;
}

static void count_in(struct totals *totals, const struct load *load, int sign)
{
    if (load->running == 0) /* what it uses is not its guests' */
        return;
    totals->memory += sign * load->memory_used;
    totals->runnable += sign * (int64_t)load->runnable;
    totals->running += sign * (int64_t)load->running;
}

void placement_report(struct placement *placement, const char *node, const struct load *load)
{
    struct candidate *candidate = map_get(&placement->by_id, node);
    if (!candidate) {
        size_t count = placement->by_id.count;
        candidate = xcalloc(1, sizeof(*candidate));
        TEXT_COPY(candidate->id, node);
        map_put(&placement->by_id, candidate->id, candidate);
        placement->deck = xreallocarray(placement->deck, count + 1, sizeof(struct candidate *));
        lay(placement, candidate, count);
    }
    count_in(&placement->totals, &candidate->load, -1);
    count_in(&placement->totals, load, 1);
    candidate->load = *load;
    candidate->picks = 0;
}

void placement_withdraw(struct placement *placement, const char *node)
{
    AUTO_FREE struct candidate *candidate = map_remove(&placement->by_id, node);
    if (!candidate)
        return;
    count_in(&placement->totals, &candidate->load, -1);
    lay(placement, placement->deck[placement->by_id.count], candidate->place);
}

void placement_set_choosers(struct placement *placement, size_t count)
{
    placement->choosers = MAX(count, 1);
}

void placement_refused(struct placement *placement, const char *node, int64_t now)
{
    struct candidate *candidate = map_get(&placement->by_id, node);
    if (candidate)
        candidate->rests_until = now + REST;
}

/* SplitMix64. */
static uint64_t roll(struct placement *placement)
{
    uint64_t value = placement->dice += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

/* One of those that lie at a place or after it. */
static struct candidate *draw(struct placement *placement, size_t place)
{
    size_t from = place + roll(placement) % (placement->by_id.count - place);
    struct candidate *drawn = placement->deck[from];
    lay(placement, placement->deck[place], from);
    lay(placement, drawn, place);
    return drawn;
}

static double share_of(const struct load *load, double memory, double threads)
{
    return memory / (double)MAX(load->memory_limit, (int64_t)MiB) +
           threads / MAX(load->cpus, 1) / FULL_LOAD;
}

static double fullness(const struct placement *placement, const struct candidate *candidate,
                       bool is_warm)
{
    const struct load *load = &candidate->load;
    double coming = load->starting + (double)candidate->picks * (double)placement->choosers + 1;
    double present =
        share_of(load, (double)load->memory_used + load->sandboxes * STORED_MEMORY, load->runnable);
    const struct totals *all = &placement->totals;
    double running = (double)MAX(all->running, 1);
    double each = share_of(load, MAX((double)all->memory / running, NEW_MEMORY) + STORED_MEMORY,
                           MAX((double)all->runnable / running, NEW_THREADS));
    double total = present + coming * each;
    return is_warm ? total * (1 - WARM_SHARE) - WARM_SANDBOXES * each : total;
}

/* A node that has had no news for so long has lost those sandboxes again, or never took them. */
static void forget_old_picks(const struct placement *placement, struct candidate *candidate,
                             int64_t now)
{
    if (now - candidate->picked_at > 2 * load_interval(placement->by_id.count))
        candidate->picks = 0;
}

static struct candidate *choose(struct placement *placement, const struct placement_wish *wish,
                                int64_t now, bool even_resting)
{
    struct candidate *best = NULL;
    double least = 0;
    unsigned wanted = CHOICES, wanted_warm = wish->template ? WARM_CHOICES : 0;
    for (size_t i = 0; i < placement->by_id.count && wanted + wanted_warm > 0; i++) {
        struct candidate *candidate = draw(placement, i);
        bool is_warm = wish->template && warmth_has(&candidate->load.warmth, wish->template);
        if ((!wanted && !is_warm) || (now < candidate->rests_until && !even_resting) ||
            (wish->accepts && !wish->accepts(wish->context, candidate->id)))
            continue;
        wanted -= wanted > 0;
        wanted_warm -= is_warm && wanted_warm > 0;
        forget_old_picks(placement, candidate, now);
        double score = fullness(placement, candidate, is_warm);
        if (!best || score < least) {
            best = candidate;
            least = score;
        }
    }
    return best;
}

const char *placement_pick(struct placement *placement, const struct placement_wish *wish,
                           int64_t now)
{
    struct candidate *best =
        choose(placement, wish, now, false) ?: choose(placement, wish, now, true);
    if (!best)
        return NULL;
    best->picks++;
    best->picked_at = now;
    if (wish->template)
        warmth_add(&best->load.warmth, wish->template);
    return best->id;
}
