/* Which layers of a chain are worth merging, and the copying. merger.h says when it is done. */
#pragma once

#include <stdatomic.h>

#include "store/stack.h"

/* What the choice needs to know of a layer, in blocks. */
struct weight {
    uint64_t stored;
    uint64_t live; /* no layer above hides them */
    bool shared;   /* something else keeps its file, so merging it frees nothing */
};

/* Neighbours in a chain. */
struct run {
    size_t first;
    size_t count;
};

/* The layers go from the bottom up. A count of 0 means that they are well as they are. */
struct run merge_choose(const struct weight *layers, size_t count);

/* Fills in `stored` and `live` for each layer of a stack. */
void merge_weigh(const struct stack *stack, struct weight *layers);

/*
 * Writes what shows of a run as one layer. It is ERROR_NO_SPACE unless that leaves as much room
 * again, and ERROR_CONFLICT once *stop is set. The splice is the caller's to free either way.
 */
int merge_copy(struct layers *layers, const struct stack *stack, struct run run,
               const atomic_bool *stop, struct splice *out, struct error *err);
