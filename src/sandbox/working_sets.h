/*
 * The pages that a restore uses up to its first answer, kept for each template so that later
 * restores can read them ahead. The kernel and the agent never move, so a template's descendants
 * use much the same. They are only hints: a set that is missing or wrong costs time alone.
 */
#pragma once

#include "catalog/records.h"
#include "runtime/runtime.h"

struct working_sets;

/* What a restore is of. Either id may be empty. */
struct lineage {
    char snapshot[ID_SIZE]; /* if that is a template itself */
    char template_id[ID_SIZE];
    struct shape shape;
};

struct working_sets *working_sets_new(void);
void working_sets_free(struct working_sets *sets);

/* Appends the nearest set, of struct memory_range. False if this restore should record its own. */
bool working_sets_recall(struct working_sets *sets, const struct lineage *lineage,
                         struct buffer *out);

/* Keeps what the machine has used since its restore. The first set of all is kept for good. */
void working_sets_record(struct working_sets *sets, const struct lineage *lineage,
                         struct machine *machine);

/* Lets a template's descendants use the set of its snapshot. */
void working_sets_label(struct working_sets *sets, const char *snapshot, const char *template_id);
