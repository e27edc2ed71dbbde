/*
 * A merge copies the live blocks of a run, so each of the two rules has to say what pays for that.
 *
 * Waste: among layers that nothing else keeps, a run with more dead blocks than live ones. Each
 * dead block was written once and is freed once, so the copying is less than the guest's writing.
 *
 * Depth: the top DEEP layers or more, down to the lowest that is no larger than all above it. What
 * stays beneath at least doubles in size from layer to layer, and a block is copied again only into
 * a layer twice as large, so both the depth and the copies of a block are logarithmic.
 *
 * A large layer costs little for the data that it holds, and is never copied for depth alone. It
 * splits the chain, and what lies beneath it will grow no more. One that is shared counts as large
 * sooner, since the copy takes space for as long as the original does.
 */
#include "store/merge.h"

#include <errno.h>

#include "base/file.h"
#include "base/memory.h"
#include "store/pack.h"

#define WORTHWHILE ((int64_t)(4 * MiB / LAYER_BLOCK))
#define DEEP 16
#define DEEP_BENEATH_LARGE 4
#define LARGE (256 * MiB / LAYER_BLOCK)
#define LARGE_IF_SHARED (16 * MiB / LAYER_BLOCK)

static struct run most_wasteful(const struct weight *layers, size_t count)
{
    struct run best = { 0 };
    int64_t most = WORTHWHILE - 1, gain = 0;
    for (size_t i = 0, first = 0; i < count; i++) {
        gain += (int64_t)layers[i].stored - 2 * (int64_t)layers[i].live;
        if (layers[i].shared || gain < 0) {
            first = i + 1;
            gain = 0;
        } else if (gain > most) {
            best = (struct run){ first, i + 1 - first };
            most = gain;
        }
    }
    return best;
}

static struct run too_deep(const struct weight *layers, size_t count)
{
    size_t start = 0;
    for (size_t i = 0; i < count; i++) {
        if (layers[i].live < (layers[i].shared ? LARGE_IF_SHARED : LARGE))
            continue;
        if (i - start >= DEEP_BENEATH_LARGE)
            return (struct run){ start, i - start };
        start = i + 1;
    }

    size_t first = count;
    uint64_t above = 0;
    for (size_t i = count; i-- > start; above += layers[i].live)
        if (layers[i].live <= above)
            first = i;
    return (struct run){ first, count - first >= DEEP ? count - first : 0 };
}

struct run merge_choose(const struct weight *layers, size_t count)
{
    struct run deep = too_deep(layers, count);
    return deep.count ? deep : most_wasteful(layers, count);
}

static void add_live(void *layers, size_t level, struct extent shown)
{
    if (place_has_data(shown.place))
        ((struct weight *)layers)[level].live += shown.count;
}

void merge_weigh(const struct stack *stack, struct weight *layers)
{
    const struct chain *chain = stack_chain(stack);
    for (size_t i = 0; i < chain->count; i++) {
        layers[i].stored = layer_data_blocks(chain->layers[i]);
        layers[i].live = 0;
    }
    stack_each_shown(stack, add_live, layers);
}

struct copy {
    const struct stack *stack;
    struct run run;
    const atomic_bool *stop;
    struct buffer data; /* this and the next are sets, as in ranges.h */
    struct buffer zeros;
};

static void copy_free(struct copy *copy)
{
    buffer_free(&copy->data);
    buffer_free(&copy->zeros);
}

static void add_range(void *pointer, size_t level, struct extent shown)
{
    struct copy *copy = pointer;
    if (level >= copy->run.first && level < copy->run.first + copy->run.count)
        ranges_add(place_has_data(shown.place) ? &copy->data : &copy->zeros,
                   shown.start * LAYER_BLOCK, shown.count * LAYER_BLOCK);
}

static int read_ranges(void *pointer, const struct memory_range *ranges, size_t count, void *out,
                       struct error *err)
{
    const struct copy *copy = pointer;
    if (*copy->stop)
        return error_set(err, ERROR_CONFLICT, "the store is stopping");
    uint8_t *next = out;
    for (size_t i = 0; i < count; next += ranges[i++].len)
        if (stack_read(copy->stack, ranges[i].offset / LAYER_BLOCK, ranges[i].len / LAYER_BLOCK,
                       next, err) < 0)
            return -1;
    return 0;
}

int merge_copy(struct layers *layers, const struct stack *stack, struct run run,
               const atomic_bool *stop, struct splice *out, struct error *err)
{
    *out = (struct splice){ chain_from(stack_chain(stack), run.first), run.count };
    __attribute__((cleanup(copy_free))) struct copy copy = { stack, run, stop };
    stack_each_shown(stack, add_range, &copy);
    if (copy.data.len == 0 && copy.zeros.len == 0)
        return 0;

    for (size_t i = 0; i < run.count; i++)
        if (layer_prepare_copy(out->old.layers[i], err) < 0)
            return -1;

    /* It must not be the reason why a guest's write fails. */
    uint64_t available;
    if (fd_free_space(layers->dir, &available, err) < 0)
        return -1;
    if (available < 2 * ranges_size(&copy.data))
        return error_system(err, ENOSPC, "write a layer");

    out->merged = layer_reserve(layers);
    AUTO_CLOSE int fd = layer_create_file(layers->dir, layer_id(out->merged), err);
    struct memory_changes contents = { ranges_items(&copy.data), ranges_count(&copy.data),
                                       read_ranges, &copy, .freed = copy.zeros };
    return fd < 0 ? -1 : pack_changes(fd, &contents, LAYER_SIZE_LIMIT, err);
}
