/* Figures for Prometheus, in its text format. Safe from any thread. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/map.h"

#define METRIC_LABEL_LIMIT 4

/* Of one metric. Labels' values come from tables in the code, so only a bug would reach it. */
#define METRIC_SERIES_LIMIT 4096

enum metric_type {
    METRIC_COUNTER, /* its name ends in _total */
    METRIC_GAUGE,
    METRIC_HISTOGRAM, /* of durations; its name ends in _seconds */
};

/* Fill in the first four members. */
struct metric {
    const char *name;
    enum metric_type type;
    const char *help;
    const char *labels[METRIC_LABEL_LIMIT]; /* their names */

    pthread_mutex_t lock;
    struct map series;
    struct metric *next;
};

/* A value for each of a metric's labels. For one with none, give NULL. */
#define LABELS(...) ((const char *const[METRIC_LABEL_LIMIT]){ __VA_ARGS__ })

/*
 * Figures that are kept as things happen, in a static metric, for the whole node: no label may hold
 * a tenant's name or text. A series shows from its first use, so add 0 to those that alerts watch.
 */
void metric_add(struct metric *metric, const char *const *labels, int64_t amount);
void metric_observe(struct metric *histogram, const char *const *labels, int64_t duration);

/* Appends all of those. */
void metrics_write_kept(struct buffer *out);

/* Figures that are read when they are asked for: a head, and then each of its values. */
void metric_write_head(struct buffer *out, const struct metric *metric);
void metric_write_value(struct buffer *out, const struct metric *metric, const char *const *labels,
                        double value);

/* Both, for one that has no labels. */
void metric_write(struct buffer *out, const char *name, enum metric_type type, const char *help,
                  double value);
