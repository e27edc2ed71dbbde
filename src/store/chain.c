#include "store/chain.h"

#include <string.h>

#include "base/memory.h"

void chain_push(struct chain *chain, struct layer *layer)
{
    chain->layers = xreallocarray(chain->layers, chain->count + 1, sizeof(struct layer *));
    chain->layers[chain->count++] = layer;
}

struct chain chain_from(const struct chain *chain, size_t first)
{
    struct chain copy = { chain->size, .count = chain->count - first };
    copy.layers = xcalloc(copy.count, sizeof(struct layer *));
    for (size_t i = 0; i < copy.count; i++)
        copy.layers[i] = layer_hold(chain->layers[first + i]);
    return copy;
}

struct chain chain_copy(const struct chain *chain)
{
    return chain_from(chain, 0);
}

void chain_free(struct chain *chain)
{
    for (size_t i = 0; i < chain->count; i++)
        layer_release(chain->layers[i]);
    free(chain->layers);
    *chain = (struct chain){ 0 };
}

size_t chain_find(const struct chain *chain, const struct layer *layer)
{
    size_t at = 0;
    while (at < chain->count && chain->layers[at] != layer)
        at++;
    return at;
}

void splice_free(struct splice *splice)
{
    chain_free(&splice->old);
    layer_release(take_pointer(&splice->merged));
}

bool chain_splice(struct chain *chain, const struct splice *splice)
{
    const struct chain *old = &splice->old;
    size_t at = chain_find(chain, old->layers[0]);
    if (chain->count - at < old->count ||
        memcmp(chain->layers + at, old->layers, old->count * sizeof(struct layer *)) != 0)
        return false;

    size_t above = at + splice->replaced;
    for (size_t i = at; i < above; i++)
        layer_release(chain->layers[i]);
    if (splice->merged)
        chain->layers[at++] = layer_hold(splice->merged);
    memmove(chain->layers + at, chain->layers + above,
            (chain->count - above) * sizeof(struct layer *));
    chain->count -= above - at;
    return true;
}
