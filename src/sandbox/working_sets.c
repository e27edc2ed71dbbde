#include "sandbox/working_sets.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"

/* Past the first, the one that was used longest ago makes way. */
#define SET_LIMIT 128
#define RANGE_LIMIT 4096

struct working_set {
    struct lineage lineage;
    struct buffer ranges;
    int64_t used_at;
};

struct working_sets {
    pthread_mutex_t lock;
    struct working_set sets[SET_LIMIT];
    size_t count;
};

enum kinship {
    STRANGER,
    SAME_SHAPE, /* a snapshot that a user took most likely descends from the first template */
    SAME_TEMPLATE,
    SAME_SNAPSHOT,
};

struct working_sets *working_sets_new(void)
{
    return xcalloc(1, sizeof(struct working_sets));
}

void working_sets_free(struct working_sets *sets)
{
    for (size_t i = 0; i < sets->count; i++)
        buffer_free(&sets->sets[i].ranges);
    free(sets);
}

static enum kinship kinship(const struct lineage *a, const struct lineage *b)
{
    if (*a->snapshot && text_equal(a->snapshot, b->snapshot))
        return SAME_SNAPSHOT;
    if (!shape_equal(&a->shape, &b->shape))
        return STRANGER;
    return *a->template_id && text_equal(a->template_id, b->template_id) ? SAME_TEMPLATE
                                                                         : SAME_SHAPE;
}

/* Sets *nearest, unless all are strangers, and says whether that is the lineage's own. */
static bool find(struct working_sets *sets, const struct lineage *lineage,
                 struct working_set **nearest)
{
    enum kinship best = STRANGER;
    for (size_t i = 0; i < sets->count; i++) {
        enum kinship found = kinship(lineage, &sets->sets[i].lineage);
        if (found > best) {
            best = found;
            *nearest = &sets->sets[i];
        }
    }
    return best >= (*lineage->snapshot ? SAME_SNAPSHOT : SAME_TEMPLATE);
}

bool working_sets_recall(struct working_sets *sets, const struct lineage *lineage,
                         struct buffer *out)
{
    LOCK(&sets->lock);
    struct working_set *set = NULL;
    bool own = find(sets, lineage, &set);
    if (set && set->ranges.len > 0)
        buffer_append(out, set->ranges.data, set->ranges.len);
    if (set)
        set->used_at = clock_now();
    return own;
}

static struct working_set *make_way(struct working_sets *sets)
{
    if (sets->count < SET_LIMIT)
        return &sets->sets[sets->count++];
    struct working_set *oldest = &sets->sets[1];
    for (size_t i = 2; i < SET_LIMIT; i++) {
        if (sets->sets[i].used_at < oldest->used_at)
            oldest = &sets->sets[i];
    }
    return oldest;
}

void working_sets_record(struct working_sets *sets, const struct lineage *lineage,
                         struct machine *machine)
{
    if (!machine->ops->touched)
        return;
    struct error err;
    AUTO_BUFFER struct buffer ranges = { 0 };
    if (machine->ops->touched(machine, &ranges, &err) < 0) {
        log_debug("record a working set: %s", err.message);
        return;
    }
    LOCK(&sets->lock);
    struct working_set *set = NULL;
    if (!find(sets, lineage, &set)) {
        set = make_way(sets);
        set->lineage = *lineage;
    }
    set->used_at = clock_now();
    buffer_free(&set->ranges);
    if (ranges.len > 0)
        buffer_append(&set->ranges, ranges.data,
                      MIN(ranges.len, RANGE_LIMIT * sizeof(struct memory_range)));
}

/* A tag that has moved takes the template's id from the snapshot that it meant before. */
void working_sets_label(struct working_sets *sets, const char *snapshot, const char *template_id)
{
    LOCK(&sets->lock);
    for (size_t i = 0; i < sets->count; i++) {
        struct lineage *lineage = &sets->sets[i].lineage;
        if (text_equal(lineage->snapshot, snapshot))
            TEXT_COPY(lineage->template_id, template_id);
        else if (text_equal(lineage->template_id, template_id))
            *lineage->template_id = '\0';
    }
}
