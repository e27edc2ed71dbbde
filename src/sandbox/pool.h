/*
 * Work done ahead of time. A *warm* sandbox has been restored from one template, has done what
 * clients do first, and is parked under the id that it will have; creating it is waking it. A
 * *spare* is an empty VM of one model, for forks, wakes and other creates. How many there are of
 * each follows what is asked for.
 */
#pragma once

#include "sandbox/vm.h"
#include "sandbox/warming.h"

struct pool;

struct pool *pool_new(struct fleet *fleet);

/* Fills the pool from now on, and returns with the first of this template's, if there is room. */
int pool_start(struct pool *pool, struct snapshot *template, struct error *err);

/* Both count as demand, and give NULL rather than wait. The pool keeps no hold on the template. */
struct sandbox *pool_take_warm(struct pool *pool, const struct snapshot *template,
                               enum template_kind kind);
struct vm *pool_take_spare(struct pool *pool, const struct vm_model *model);

struct pool_stock {
    size_t warm;
    size_t spares;
    uint64_t memory;
};

struct pool_stock pool_count(struct pool *pool);

/* Has what was made from a template discarded soon. */
void pool_forget(struct pool *pool, const struct snapshot *template);

/* Bracket each start that a client waits for, and tell of its other calls: refilling gives way. */
void pool_start_began(struct pool *pool);
void pool_start_ended(struct pool *pool);
void pool_note_call(struct pool *pool);

/* The memory that the node has free. Refilling leaves `plenty` of it, but for a spare or two. */
void pool_set_room(struct pool *pool, int64_t room, int64_t plenty);

/* Discards one thing to free its memory, and those spares only if pressed. False if it has none. */
bool pool_shed(struct pool *pool, bool pressed);

/* Discards what it holds, to be filled anew. */
void pool_drain(struct pool *pool);

/* Drains it for good. */
void pool_stop(struct pool *pool);
void pool_free(struct pool *pool);
