/* How busy a node is, as it tells the others. */
#pragma once

#include "base/json.h"

/* The templates that it has started lately, and so has the blocks of: a Bloom filter. */
struct warmth {
    uint8_t bits[128];
};

/* A template, as a create names it. */
uint64_t warmth_key(const char *template);

void warmth_add(struct warmth *warmth, uint64_t key);
bool warmth_has(const struct warmth *warmth, uint64_t key);

/* The last 64 to 128 templates. Zeroed is empty. */
struct recent_starts {
    struct warmth older;
    struct warmth newer;
    unsigned count; /* of the newer */
};

/* Says whether it is new. */
bool recent_starts_add(struct recent_starts *starts, uint64_t key);
struct warmth recent_starts_warmth(const struct recent_starts *starts);

struct load {
    int64_t memory_limit; /* for all guests */
    int64_t memory_used;  /* the limit, less what a new guest could have */
    unsigned cpus;
    unsigned runnable;  /* its guests' threads that run or wait for a CPU */
    unsigned sandboxes; /* at any residency */
    unsigned running;
    unsigned starting; /* those that queue too */
    bool placing;      /* it has chosen nodes for sandboxes lately */
    struct warmth warmth;
};

/* A new object, as the API shows it. */
json_t *load_show(const struct load *load);

/* A new object with all of it, and back. What is absent or absurd becomes zero. */
json_t *load_export(const struct load *load);
struct load load_import(const json_t *object);

/* Whether the others should hear of the change. A node at rest has none to tell. */
bool load_is_news(const struct load *told, const struct load *now);

/* How long a node waits between reports, so that etcd takes no more from many than from 20. */
int64_t load_interval(size_t nodes);
