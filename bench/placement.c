/*
 * A simulation of a large cluster around the real src/cluster/placement.c and load.c. It has no
 * network and no guests: a sandbox is some memory and some CPU on a node, and time is a number.
 *
 * Choosers see a node only through the reports that a server would send, as often as it would, and
 * through the same encoding. No chooser hears of another's picks. It fails if the spread is wider
 * than docs/cluster.md promises.
 */
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "cluster/placement.h"

#define NODES 200
#define NODE_MEMORY (1536 * GiB)
#define NODE_CPUS 188
#define SANDBOXES 400000
#define BURST 32000
#define BURST_RATE 5000 /* creates in a second */
#define BURST_INTERVAL (30 * SECOND)
#define TEMPLATES 1000
#define MEDIAN_MEMORY (200.0 * MiB)
#define BUSY_SHARE 0.05 /* of a CPU, for each sandbox */
#define WATCH_DELAY (100 * MILLISECOND)
#define LEARNING (BURST_RATE / 2)      /* creates, before the choosers have heard of each other */
#define RENEWALS_PER_SECOND (4.0 / 30) /* of one node, with the default cluster.lost_after */
#define PROMISED_EXCESS 0.15

struct node {
    char id[ID_SIZE];
    struct load load;
    struct recent_starts starts;
    struct load told;
    bool is_on_its_way;
    int64_t due_at; /* its next look at its load, or that report's arrival */
};

struct trial {
    const char *name;
    size_t choosers; /* 0 to place at random */
    size_t late;     /* nodes that join, empty, when half of the sandboxes are placed */
};

struct world {
    const struct trial *trial;
    unsigned short dice[3];
    struct node nodes[NODES];
    size_t present;
    struct placement *choosers[NODES];

    size_t warm_starts;
    size_t reports;
    size_t report_bytes;
    double worst_excess; /* in sandboxes, at the end of any burst */
};

static void deliver(struct world *world, const struct node *node)
{
    AUTO_JSON json_t *report =
        json_pack("{ss so}", "state", "ready", "load", load_export(&node->told));
    AUTO_BUFFER struct buffer text = { 0 };
    json_append(&text, report);
    world->reports++;
    world->report_bytes += text.len;
    struct load heard = load_import(json_object_get(report, "load"));
    for (size_t i = 0; i < world->trial->choosers; i++)
        placement_report(world->choosers[i], node->id, &heard);
}

static void run_until(struct world *world, int64_t now)
{
    for (struct node *node = world->nodes; node < world->nodes + world->present; node++) {
        while (node->due_at <= now) {
            if (node->is_on_its_way)
                deliver(world, node);
            node->load.warmth = recent_starts_warmth(&node->starts);
            node->is_on_its_way = !node->is_on_its_way && load_is_news(&node->told, &node->load);
            if (node->is_on_its_way)
                node->told = node->load;
            node->due_at += node->is_on_its_way ? WATCH_DELAY : load_interval(NODES);
        }
    }
}

static void add_nodes(struct world *world, size_t count, int64_t now)
{
    for (; count > 0; count--) {
        struct node *node = &world->nodes[world->present];
        snprintf(node->id, sizeof(node->id), "%zu", world->present++);
        node->told = node->load = (struct load){ .memory_limit = NODE_MEMORY, .cpus = NODE_CPUS };
        node->due_at = now + (int64_t)(erand48(world->dice) * (double)load_interval(NODES));
        deliver(world, node);
    }
}

/* A few are popular and most are rare, as Zipf's law has it. */
static uint64_t draw_template(struct world *world)
{
    char name[32];
    snprintf(name, sizeof(name), "template-%d", (int)pow(TEMPLATES + 1, erand48(world->dice)));
    return warmth_key(name);
}

/* From an eighth of the median to eight times it. */
static int64_t draw_memory(struct world *world)
{
    return (int64_t)(MEDIAN_MEMORY * pow(8, erand48(world->dice) - erand48(world->dice)));
}

static void place(struct world *world, int64_t now)
{
    struct placement_wish wish = { draw_template(world) };
    size_t choosers = world->trial->choosers, lot = nrand48(world->dice);
    size_t index =
        choosers ? strtoul(placement_pick(world->choosers[lot % choosers], &wish, now), NULL, 10)
                 : lot % world->present;
    struct node *node = &world->nodes[index];
    struct warmth warmth = recent_starts_warmth(&node->starts);
    world->warm_starts += warmth_has(&warmth, wish.template);
    recent_starts_add(&node->starts, wish.template);
    node->load.memory_used += draw_memory(world);
    node->load.running = ++node->load.sandboxes;
    node->load.runnable = (unsigned)(node->load.running * BUSY_SHARE);
}

/* How far the fullest node is above the mean. */
static double excess(const struct world *world, bool of_memory)
{
    double sum = 0, most = 0;
    for (const struct node *node = world->nodes; node < world->nodes + world->present; node++) {
        double amount = of_memory ? (double)node->load.memory_used : node->load.sandboxes;
        sum += amount;
        most = fmax(most, amount);
    }
    return most * (double)world->present / sum - 1;
}

/* Gives the time at which it ends. */
static int64_t simulate(struct world *world)
{
    const struct trial *trial = world->trial;
    add_nodes(world, NODES - trial->late, 0);
    int64_t now = 0;
    for (size_t placed = 0; placed < SANDBOXES; now += BURST_INTERVAL) {
        if (placed >= SANDBOXES / 2)
            add_nodes(world, NODES - world->present, now);
        for (size_t i = 0; i < BURST && placed < SANDBOXES; i++, placed++) {
            int64_t moment = now + (int64_t)i * SECOND / BURST_RATE;
            if (i % (BURST_RATE / 100) == 0)
                run_until(world, moment);
            for (size_t each = 0; placed == LEARNING && each < trial->choosers; each++)
                placement_set_choosers(world->choosers[each], trial->choosers);
            place(world, moment);
        }
        world->worst_excess = fmax(world->worst_excess, excess(world, false));
    }
    run_until(world, now);
    return now;
}

static void show_traffic(const struct world *world, int64_t duration)
{
    double writes = (double)world->reports * SECOND / (double)duration;
    double peak = (double)NODES * SECOND / (double)load_interval(NODES);
    double size = (double)world->report_bytes / (double)world->reports;
    printf("\nSimulated traffic of etcd, with %d nodes that all watch:\n"
           "  writes of %.0f bytes: %.1f a second, and at most %.0f\n"
           "  events to watchers: %.0f a second, and at most %.0f, with %.1f MB of values\n"
           "  renewals of leases: %.0f a second\n",
           NODES, size, writes, peak, writes * NODES, peak * NODES, peak * NODES * size / 1e6,
           NODES * RENEWALS_PER_SECOND);
}

/* Says whether the promise held. */
static bool run(const struct trial *trial, bool is_last)
{
    AUTO_FREE struct world *world = xmalloc(sizeof(*world));
    *world = (struct world){ trial, { 1, 2, 3 } };
    for (size_t i = 0; i < trial->choosers; i++)
        world->choosers[i] = placement_new(i);
    int64_t duration = simulate(world);
    printf("%-34s %8.1f%% %8.1f%% %11.1f%% %8.0f%%\n", trial->name, 100 * excess(world, false),
           100 * excess(world, true), 100 * world->worst_excess,
           100.0 * (double)world->warm_starts / SANDBOXES);
    if (is_last)
        show_traffic(world, duration);
    for (size_t i = 0; i < trial->choosers; i++)
        placement_free(world->choosers[i]);
    return !trial->choosers || fmax(excess(world, false), excess(world, true)) <= PROMISED_EXCESS;
}

int main(void)
{
    static const struct trial trials[] = {
        { "at random", 0 },
        { "at random, 40 nodes join late", 0, 40 },
        { "1 node chooses", 1 },
        { "8 nodes choose", 8 },
        { "8 choose, 40 nodes join late", 8, 40 },
        { "all 200 nodes choose", NODES },
    };
    printf("Simulated: %d sandboxes on %d nodes, in bursts of %d, with loads up to %d s old.\n"
           "The fullest node's excess over the mean, and the starts that found their template:\n\n"
           "%-34s %9s %9s %12s %9s\n",
           SANDBOXES, NODES, BURST, (int)(load_interval(NODES) / SECOND), "", "sandboxes", "memory",
           "worst burst", "warm");
    bool held = true;
    for (size_t i = 0; i < ARRAY_LEN(trials); i++)
        held &= run(&trials[i], i + 1 == ARRAY_LEN(trials));
    return held ? EXIT_SUCCESS : EXIT_FAILURE;
}
