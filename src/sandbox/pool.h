/*
 * Work done ahead of time. A *warm* sandbox has been restored from one template, has done what
 * clients do first, and is parked under the id that it will have; creating it is waking it. A
 * *spare* is an empty VM, for forks, resumes and other snapshots of the same shape.
 */
#pragma once

#include "sandbox/vm.h"

struct pool;

struct pool *pool_new(struct fleet *fleet);

/* Fills the pool from now on, and returns once it has its first warm sandbox. */
int pool_start(struct pool *pool, struct snapshot *template, struct error *err);

/* Both give NULL rather than wait. */
struct sandbox *pool_take_warm(struct pool *pool, const struct snapshot *snapshot);
struct vm *pool_take_spare(struct pool *pool, const struct shape *shape);

/*
 * The pages that a restore of the template uses up to its first answer, as struct memory_range, or
 * NULL. The kernel and the agent never move, so the template's descendants use much the same.
 */
const struct buffer *pool_working_set(struct pool *pool, const struct shape *shape);

/* Bracket each start that a client waits for: refilling gives way to them. */
void pool_start_began(struct pool *pool);
void pool_start_ended(struct pool *pool);

/* Discards what it holds, to be filled anew. */
void pool_drain(struct pool *pool);

/* Drains it for good. */
void pool_stop(struct pool *pool);
void pool_free(struct pool *pool);
