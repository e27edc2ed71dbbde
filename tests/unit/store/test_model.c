/* Seeded random work on stacks and tops, compared with the same work on a flat array. */
#include "fixture.h"

#include <sys/stat.h>

#include "store/disk.h"
#include "store/layout.h"
#include "store/pack.h"

/* More than two of a top's groups, and not a whole number of them. */
#define BLOCKS 1100
#define SIZE (BLOCKS * PAGE)
#define SEEDS 4

static struct layers layers;
static unsigned short generator[3];

static uint64_t pick(uint64_t bound)
{
    return nrand48(generator) % bound;
}

static void seed_with(unsigned short seed)
{
    print_message("seed %u\n", seed);
    memcpy(generator, (unsigned short[]){ 1, seed, seed }, sizeof(generator));
}

/* No two runs of this are alike, so data from a wrong place cannot pass. */
static void fill(uint8_t *out, size_t len)
{
    uint64_t value = pick(INT32_MAX);
    for (size_t at = 0; at < len; at += sizeof(value)) {
        value = value * 6364136223846793005U + 1;
        memcpy(out + at, &value, MIN(sizeof(value), len - at));
    }
}

static struct memory_range pick_range(void)
{
    static const uint64_t longest[] = { 100, 3 * PAGE, 3 * PAGE, 40 * PAGE, 40 * PAGE, SIZE };
    uint64_t unit = pick(2) ? PAGE : 1;
    uint64_t offset = pick(SIZE) / unit * unit;
    uint64_t len = pick(longest[pick(ARRAY_LEN(longest))]) / unit * unit;
    return (struct memory_range){ offset, MIN(len, SIZE - offset) };
}

static void assert_disk_holds(const struct disk *disk, const uint8_t *model,
                              struct memory_range range)
{
    struct error err;
    AUTO_FREE uint8_t *got = xmalloc(range.len);
    assert_ok(disk_read(disk, range.offset, range.len, got, &err));
    assert_int_equal(memcmp(got, model + range.offset, range.len), 0);
}

static void assert_stack_holds(const struct stack *stack, const uint8_t *model)
{
    struct error err;
    AUTO_FREE uint8_t *got = xmalloc(SIZE);
    for (uint32_t block = 0, count; block < BLOCKS; block += count) {
        count = 1 + pick(MIN(BLOCKS - block, 40));
        assert_ok(stack_read(stack, block, count, got + block * PAGE, &err));
    }
    assert_int_equal(memcmp(got, model, SIZE), 0);
}

static void open_on_chain(struct disk *disk, const struct chain *chain)
{
    struct error err;
    struct stack *stack = stack_build(chain, &err);
    assert_non_null(stack);
    disk_open(disk, &layers, stack, SIZE);
    stack_release(stack);
}

static void change_both(struct disk *disk, uint8_t *model)
{
    struct error err;
    struct memory_range range = pick_range();
    bool zeros = pick(3) == 0;
    if (zeros)
        memset(model + range.offset, 0, range.len);
    else
        fill(model + range.offset, range.len);
    assert_ok(disk_write(disk, range.offset, range.len, zeros ? NULL : model + range.offset, &err));
}

/* As a restore does: from the files alone, and sometimes with checksums. */
static void seal_and_reopen(struct disk *disk)
{
    struct error err;
    assert_ok(disk_seal(disk, &err));
    AUTO_CHAIN struct chain chain = chain_copy(stack_chain(disk->sealed));
    disk_close(disk);
    if (chain.count > 0 && pick(2))
        assert_ok(layer_flush(chain.layers[pick(chain.count)], &err));
    open_on_chain(disk, &chain);
}

static void run_disk_model(void)
{
    struct error err;
    AUTO_FREE uint8_t *model = xcalloc(1, SIZE);
    AUTO_FREE uint8_t *earlier_model = xcalloc(1, SIZE);
    struct disk disk;
    open_on_chain(&disk, &(struct chain){ .size = SIZE });
    struct stack *earlier = stack_hold(disk.sealed);

    for (int step = 0; step < 600; step++) {
        change_both(&disk, model);
        if (pick(100) == 0)
            seal_and_reopen(&disk);
        if (pick(25) == 0) {
            assert_ok(disk_seal(&disk, &err));
            assert_stack_holds(earlier, earlier_model);
            stack_release(earlier);
            earlier = stack_hold(disk.sealed);
            memcpy(earlier_model, model, SIZE);
        }
        assert_disk_holds(&disk, model, pick_range());
    }
    seal_and_reopen(&disk);
    assert_disk_holds(&disk, model, (struct memory_range){ 0, SIZE });
    stack_release(earlier);
    disk_close(&disk);
}

static void a_disk_reads_like_a_flat_array(void **state)
{
    for (unsigned short seed = 1; seed <= SEEDS; seed++) {
        seed_with(seed);
        run_disk_model();
        assert_int_equal(count_layers(), 0);
    }
}

static struct buffer pick_set(void)
{
    struct buffer set = { 0 };
    uint64_t longest_gap = 1 + pick(200);
    uint64_t longest_run = 1 + pick(150);
    for (uint64_t page = pick(longest_gap); page < BLOCKS; page += pick(longest_gap)) {
        uint64_t pages = 1 + pick(MIN(longest_run, BLOCKS - page));
        ranges_add(&set, page * PAGE, pages * PAGE);
        page += pages;
    }
    return set;
}

static void paint(uint8_t flags[BLOCKS], const struct buffer *set, bool value)
{
    BUFFER_FOREACH (struct memory_range, range, set)
        memset(flags + range->offset / PAGE, value, range->len / PAGE);
}

static void sets_of_ranges_act_like_flags(void **state)
{
    seed_with(1);
    uint8_t model[BLOCKS] = { 0 };
    AUTO_BUFFER struct buffer set = { 0 };
    for (int step = 0; step < 500; step++) {
        AUTO_BUFFER struct buffer other = pick_set();
        bool included = pick(2);
        (included ? ranges_include : ranges_exclude)(&set, &other);
        paint(model, &other, included);

        AUTO_BUFFER struct buffer wanted = { 0 };
        for (uint64_t page = 0; page < BLOCKS; page++)
            if (model[page])
                ranges_add(&wanted, page * PAGE, PAGE);
        assert_int_equal(set.len, wanted.len);
        assert_memory_equal(buffer_text(&set), buffer_text(&wanted), set.len);
    }
}

static void write_and_free_pages(struct pack *pack, uint8_t *model)
{
    AUTO_BUFFER struct buffer written = pick_set();
    AUTO_BUFFER struct buffer freed = pick_set();
    ranges_exclude(&freed, &written);
    BUFFER_FOREACH (struct memory_range, range, &written) {
        memset(model + range->offset, 0, range->len);
        for (uint64_t at = range->offset; at < range->offset + range->len; at += PAGE)
            if (pick(4))
                fill(model + at + PAGE - 8, 8);
    }
    BUFFER_FOREACH (struct memory_range, range, &freed)
        memset(model + range->offset, 0, range->len);

    struct error err;
    struct memory_changes changes =
        changes_of(model, ranges_items(&written), ranges_count(&written));
    changes.freed = freed;
    assert_ok(pack_add(pack, &changes, &err));
}

static struct layer *change_memory(uint8_t *model)
{
    struct error err;
    struct layer *layer = layer_reserve(&layers);
    AUTO_CLOSE int fd = layer_create_file(layers.dir, layer_id(layer), &err);
    struct pack pack = { .fd = fd, .size = SIZE };
    for (uint64_t rounds = 1 + pick(3); rounds > 0; rounds--)
        write_and_free_pages(&pack, model);
    assert_ok(pack_finish(&pack, &err));
    extents_free(&pack.index);
    return layer;
}

static void captured_memory_reads_like_a_flat_array(void **state)
{
    for (unsigned short seed = 1; seed <= SEEDS; seed++) {
        seed_with(seed);
        AUTO_FREE uint8_t *model = xcalloc(1, SIZE);
        AUTO_CHAIN struct chain chain = { .size = SIZE };
        while (chain.count < 15) {
            chain_push(&chain, change_memory(model));
            struct error err;
            struct stack *stack = stack_build(&chain, &err);
            assert_non_null(stack);
            assert_stack_holds(stack, model);
            stack_release(stack);
        }
    }
}

static void a_top_never_outgrows_its_disk(void **state)
{
    seed_with(1);
    AUTO_FREE uint8_t *model = xcalloc(1, SIZE);
    struct disk disk;
    open_on_chain(&disk, &(struct chain){ .size = SIZE });
    assert_int_equal(count_layers(), 0);
    for (int step = 0; step < 500; step++)
        change_both(&disk, model);
    assert_disk_holds(&disk, model, (struct memory_range){ 0, SIZE });

    struct stat status;
    assert_int_equal(stat(only_file(LAYERS_FOLDER, ""), &status), 0);
    assert_in_range(status.st_size, 1, PAGE + SIZE);
    struct error err;
    assert_ok(disk_write(&disk, 0, SIZE, NULL, &err));
    assert_int_equal(stat(only_file(LAYERS_FOLDER, ""), &status), 0);
    assert_in_range(status.st_blocks * 512, 0, 16 * PAGE);
    disk_close(&disk);
}

static int open_layers(void **state)
{
    struct error err;
    return make_data_dir(state) < 0 ? -1 : layers_open(&layers, data_path(LAYERS_FOLDER), &err);
}

static int close_layers(void **state)
{
    layers_close(&layers);
    return remove_data_dir(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_disk_reads_like_a_flat_array),
        cmocka_unit_test(sets_of_ranges_act_like_flags),
        cmocka_unit_test(captured_memory_reads_like_a_flat_array),
        cmocka_unit_test(a_top_never_outgrows_its_disk),
    };
    return cmocka_run_group_tests(tests, open_layers, close_layers);
}
