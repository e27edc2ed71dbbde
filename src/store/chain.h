/* Lists of layers. None is safe from several threads at once. */
#pragma once

#include "store/layer.h"

/* Held layers, from the bottom up, that make size bytes. Zeroed means empty. */
struct chain {
    uint64_t size;
    struct layer **layers;
    size_t count;
};

/* Takes over the caller's hold. */
void chain_push(struct chain *chain, struct layer *layer);
struct chain chain_copy(const struct chain *chain);
void chain_free(struct chain *chain);

#define AUTO_CHAIN __attribute__((cleanup(chain_free)))

/* A copy of the layers from one place upwards. */
struct chain chain_from(const struct chain *chain, size_t first);

/* The layer's place, or the chain's count if it has none. */
size_t chain_find(const struct chain *chain, const struct layer *layer);

/* One layer that stands for several, wherever the same others lie above them. */
struct splice {
    struct chain old; /* the replaced layers, then those others */
    size_t replaced;
    struct layer *merged; /* held; NULL if the others hide it all */
};

void splice_free(struct splice *splice);

#define AUTO_SPLICE __attribute__((cleanup(splice_free)))

/* Changes a chain that has the old layers, and says whether it did. Removes no file. */
bool chain_splice(struct chain *chain, const struct splice *splice);
