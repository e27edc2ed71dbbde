/*
 * The writable layer of a running disk, in whole blocks. It has no file and no table until they are
 * needed. The caller checks ranges, and keeps changes apart from all other calls.
 */
#pragma once

#include "store/layer.h"

struct top;

struct top *top_new(struct layers *layers, uint32_t blocks);

/* Discards what was written, unless someone holds the layer. NULL is fine. */
void top_free(struct top *top);

bool top_is_empty(const struct top *top);

/* Still the top's, or NULL until it needs a file. */
struct layer *top_layer(const struct top *top);

/* The longest run, of at most limit blocks, that lies in one place or is not held (PLACE_NONE). */
struct extent top_find(const struct top *top, uint32_t block, uint32_t limit);

/* Reads a run that top_find() gave and that is held. */
int top_read(const struct top *top, struct extent run, void *out, struct error *err);

/* After a failure each block holds what it held before, or the new data. */
int top_write(struct top *top, uint32_t block, uint32_t count, const void *data, struct error *err);

/* Gives the blocks' space back. */
void top_zero(struct top *top, uint32_t block, uint32_t count);

/* Makes the file a layer, which the top still holds. A later change needs another seal. */
struct layer *top_seal(struct top *top, struct error *err);
