/* Gives back the page cache that a guest has filled by itself, once it has been quiet for long. */
#pragma once

#include <stdbool.h>

/*
 * Moves the agent alone to a cgroup beneath this one, whose descriptor it takes, and says whether
 * that worked. Only what is cached there is given back, and only with a memory controller.
 */
bool cache_move_under(int parent);

/* The guest has a new identity, so what it has cached until now is shared with its siblings. */
void cache_inherit(void);

/* Before each request of a client; `fills` if it may bring much into the cache. */
void cache_note_request(bool fills);
