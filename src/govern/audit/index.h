/*
 * Where each record is, in SQLite. It can be made again from the segments. Any thread may scan it,
 * and waits for no writer; one thread at a time may do the rest.
 */
#pragma once

#include "govern/audit/chain.h"

struct index;

struct index_row {
    struct audit_link link; /* a scan gives no hash */
    int64_t time;
    uint64_t cause;
    struct chain_place place;
    char tenant[TENANT_SIZE];
    char sandbox_id[ID_SIZE];
    char action[AUDIT_ACTION_SIZE];
    char turn[AUDIT_MARK_SIZE];
};

struct index_segment {
    uint64_t first;
    struct audit_link last;
    bool in_use; /* some of its records have not expired */
};

/* One that is damaged, or of another version, is begun anew. */
struct index *index_open(const char *folder, struct error *err);
void index_close(struct index *index);

/* All or nothing. */
int index_add(struct index *index, const struct index_row *rows, size_t count, struct error *err);

/* A scan waits only for those of its queue, so that no action waits for somebody's search. */
enum index_queue {
    INDEX_LOOKUPS,
    INDEX_SEARCHES,
    INDEX_QUEUE_COUNT,
};

/*
 * Gives rows in the query's order and range until visit() returns false. It narrows them by only
 * one of cause, sandbox and tenant, the first that the query has.
 */
int index_scan(struct index *index, enum index_queue queue, const struct audit_query *query,
               bool (*visit)(void *context, const struct index_row *row), void *context,
               struct error *err);

/*
 * Forgets a bounded part of what is older than a time: a sandbox's records all together, once its
 * last is, unless it stays(). Gives the number of rows that it has looked at.
 */
int index_expire(struct index *index, int64_t before, audit_lives_fn *stays, void *context,
                 struct error *err);

/* Fills a buffer with struct index_segment, in order. */
int index_segments(struct index *index, struct buffer *out, struct error *err);
int index_forget_segment(struct index *index, uint64_t first, struct error *err);
