/* Gives back the page cache that a guest has filled by itself, once it has been quiet for long. */
#pragma once

#include <stdbool.h>

/* At boot. On a kernel with no memory controller nothing here does anything. */
void cache_init(void);

/* The guest has a new identity, so what it has cached until now is shared with its siblings. */
void cache_inherit(void);

/* Before each request of a client; `fills` if it may bring much into the cache. */
void cache_note_request(bool fills);
