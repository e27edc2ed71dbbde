/* What merging costs and frees, and that nothing reads differently for it. */
#include "live.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "store/layout.h"
#include "store/merge.h"
#include "store/merger.h"
#include "store/pack.h"

#define BLOCKS 2048
#define SIZE (BLOCKS * PAGE)
#define SHALLOW 16
#define AUTHOR "theauthorofthistests"

/* Captures that hide nothing, which is the dearest case. Gives how often each block is copied. */
static double simulate(size_t captures, uint64_t blocks, bool shared, size_t *deepest)
{
    AUTO_FREE struct weight *layers = xcalloc(captures, sizeof(*layers));
    uint64_t copied = 0;
    for (size_t depth = *deepest = 0, i = 0; i < captures; i++) {
        layers[depth++] = (struct weight){ blocks, blocks, shared };
        for (struct run run; (run = merge_choose(layers, depth)).count; depth -= run.count - 1) {
            struct weight *merged = &layers[run.first];
            for (size_t j = 1; j < run.count; j++)
                merged->stored = merged->live += merged[j].live;
            copied += merged->live;
            memmove(merged + 1, merged + run.count,
                    (depth - run.first - run.count) * sizeof(*layers));
        }
        *deepest = MAX(*deepest, depth);
    }
    return (double)copied / (double)(captures * blocks);
}

static void depth_and_copies_are_logarithmic(void **state)
{
    size_t deepest;
    assert_true(simulate(10000, 4, false, &deepest) < 8);
    assert_in_range(deepest, 1, 26);
    assert_true(simulate(1000, 256, true, &deepest) <= 1);
    assert_in_range(deepest, 1, 80);
    assert_true(simulate(100, GiB / PAGE, false, &deepest) == 0);
}

static void waste_is_merged_only_where_that_frees_it(void **state)
{
    struct weight layers[] = { { 9000, 8000 }, { 5000, 100 }, { 300, 200 }, { 5000, 0 }, { 9, 9 } };
    struct run run = merge_choose(layers, ARRAY_LEN(layers));
    assert_int_equal(run.first, 1);
    assert_int_equal(run.count, 3);
    layers[3].shared = true;
    assert_int_equal(merge_choose(layers, ARRAY_LEN(layers)).count, 1);
    layers[1].shared = true;
    assert_int_equal(merge_choose(layers, ARRAY_LEN(layers)).count, 0);
}

static struct roots *snapshots;
static struct slots *slots;
static struct merger *merger;

/* A value for each block, which fills it. */
struct model {
    uint8_t blocks[ROLE_TOOLS][BLOCKS];
};

static struct model model;
static unsigned short generator[3];

static void open_store(void)
{
    struct error err;
    assert_non_null(snapshots = roots_open(data_dir, &err));
    slots = slots_new(snapshots);
    assert_non_null(merger = merger_start(snapshots, slots, &err));
}

static void close_store(void)
{
    merger_stop(merger);
    slots_free(slots);
    roots_close(snapshots);
}

static void start_from(const char *slot_name, const char *snapshot, bool with_memory)
{
    struct error err;
    assert_ok(slot_open(slots, slot_name, SIZE, &err));
    AUTO_SLOT struct slot *slot = slot_get(slots, slot_name, &err);
    assert_ok(slot_bind(slot, snapshot, with_memory, &err));
    struct authorship by = slot_authorship(slot);
    merger_note_bind(merger, by.author, slot_name, snapshot);
}

/* Gives the same blocks of memory and disk a value, 0 being a discard, and captures that. */
static void capture(const char *snapshot, const char *author, uint32_t first, uint32_t count,
                    uint8_t value)
{
    struct error err;
    AUTO_SLOT struct slot *slot = slot_get(slots, "slot", &err);
    struct memory_range range = { first * PAGE, count * PAGE };
    AUTO_FREE uint8_t *data = xmalloc(range.len);
    memset(data, value, range.len);
    assert_ok(slot_write(slot, range.offset, range.len, value ? data : NULL, &err));

    struct layer *layer = layer_reserve(roots_layers(snapshots));
    AUTO_CLOSE int fd = layer_create_file(roots_layers(snapshots)->dir, layer_id(layer), &err);
    static uint8_t memory[SIZE];
    memcpy(memory + range.offset, data, range.len);
    struct memory_changes changes = changes_of(memory, &range, 1);
    assert_ok(pack_changes(fd, &changes, SIZE, &err));
    struct snapshot_parts parts = { .devices = { (uint8_t *)"devices", 7 }, .author = author };
    assert_ok(slot_capture(slot, snapshot, SIZE, layer, BASIS_CAPTURE, &parts, &err));
    layer_release(layer);
    merger_note_capture(merger, author, "slot", snapshot);
    for (enum role role = 0; role < ROLE_TOOLS; role++)
        memset(model.blocks[role] + first, value, count);
}

static void capture_anything(const char *snapshot, const char *author)
{
    uint32_t count = 1 + nrand48(generator) % 8;
    capture(snapshot, author, nrand48(generator) % 200, count, nrand48(generator) % 5);
}

static void delete_snapshot(const char *snapshot)
{
    struct error err;
    assert_ok(root_delete(snapshots, snapshot, &err));
    merger_note_release(merger, AUTHOR);
}

static struct chain chain_of(const char *name, enum role role)
{
    struct error err;
    AUTO_ROOT struct root *snapshot = root_get(snapshots, name, &err);
    assert_non_null(snapshot);
    return root_copy_chain(snapshot, role);
}

static size_t depth_in(const char *name, enum role role)
{
    AUTO_CHAIN struct chain chain = chain_of(name, role);
    return chain.count;
}

static size_t depth_of(const char *name)
{
    return MAX(depth_in(name, ROLE_MEMORY), depth_in(name, ROLE_DISK));
}

static void assert_holds(const char *name, const struct model *expected)
{
    struct error err;
    for (enum role role = 0; role < ROLE_TOOLS; role++) {
        AUTO_CHAIN struct chain chain = chain_of(name, role);
        AUTO_STACK struct stack *stack = stack_build(&chain, &err);
        assert_non_null(stack);
        for (uint32_t block = 0; block < BLOCKS; block++) {
            uint8_t page[PAGE];
            assert_ok(stack_read(stack, block, 1, page, &err));
            assert_true(is_filled(page, PAGE, expected->blocks[role][block]));
        }
    }
    AUTO_ROOT struct root *snapshot = root_get(snapshots, name, &err);
    struct snapshot_parts parts = { 0 };
    assert_ok(root_read_parts(snapshot, &parts, &err));
    assert_string_equal(buffer_text(&parts.devices), "devices");
    snapshot_parts_free(&parts);
}

static void assert_slot_holds_the_model(void)
{
    struct error err;
    AUTO_SLOT struct slot *slot = slot_get(slots, "slot", &err);
    for (uint32_t block = 0; block < 256; block++) {
        uint8_t page[PAGE];
        assert_ok(slot_read(slot, ROLE_DISK, block * PAGE, PAGE, page, &err));
        assert_true(is_filled(page, PAGE, model.blocks[ROLE_DISK][block]));
    }
}

#define TEMPLATE_DEPTH 20

/* Leaves "slot" bound to "template", which has many small layers of another author's. */
static int set_up(void **state)
{
    struct error err;
    assert_int_equal(make_data_dir(state), 0);
    open_store();
    model = (struct model){ 0 };
    struct chain chains[ROLE_COUNT] = { [ROLE_DISK] = { SIZE } };
    assert_ok(root_create(snapshots, "empty", chains, NULL, &(struct snapshot_parts){ 0 }, &err));
    start_from("slot", "empty", false);
    for (int i = 0; i < TEMPLATE_DEPTH; i++) {
        assert_ok(root_delete(snapshots, "template", &err));
        capture("template", "", 10 * i, 10, 100 + i);
    }
    slot_close(slots, "slot");
    start_from("slot", "template", true);
    return 0;
}

static int tear_down(void **state)
{
    close_store();
    return remove_data_dir(state);
}

static const char *name_of(int number)
{
    static char name[32];
    snprintf(name, sizeof(name), "capture%d", number);
    return name;
}

static void a_running_slot_stays_shallow_and_shares_its_template(void **state)
{
    struct model first = model;
    /* Captures go on while the first merges are made. */
    int last = 0;
    capture_anything(name_of(0), AUTHOR);
    for (size_t depth = 0; last < 40 || depth_of(name_of(last)) > depth;) {
        depth = depth_of(name_of(last));
        capture_anything(name_of(++last), AUTHOR);
        delete_snapshot(name_of(last - 1));
        assert_slot_holds_the_model();
        assert_in_range(last, 0, 5000);
        clock_sleep(5 * MILLISECOND);
    }
    assert_eventually(count_layers() <= 2 * (TEMPLATE_DEPTH + SHALLOW));
    assert_holds(name_of(last), &model);
    assert_holds("template", &first);
    AUTO_CHAIN struct chain template = chain_of("template", ROLE_DISK);
    AUTO_CHAIN struct chain newest = chain_of(name_of(last), ROLE_DISK);
    assert_int_equal(template.count, TEMPLATE_DEPTH);
    assert_memory_equal(newest.layers, template.layers, TEMPLATE_DEPTH * sizeof(struct layer *));
}

static void kept_snapshots_stay_as_they_were_through_restores(void **state)
{
    struct model tenth = { 0 };
    for (int i = 1; i <= 60; i++) {
        capture_anything(name_of(i), AUTHOR);
        if (i == 10)
            tenth = model;
        slot_close(slots, "slot");
        if (i == 12) {
            close_store();
            open_store();
        }
        start_from("slot", name_of(i), true);
    }
    assert_eventually(depth_of(name_of(60)) < TEMPLATE_DEPTH + SHALLOW);
    capture_anything("next", AUTHOR);
    assert_in_range(depth_of("next"), 0, TEMPLATE_DEPTH + SHALLOW);
    assert_holds("next", &model);
    assert_holds(name_of(10), &tenth);
}

static uint64_t layer_bytes(void)
{
    struct error err;
    AUTO_STRINGS struct strings names = { 0 };
    assert_ok(list_folder(AT_FDCWD, data_path(LAYERS_FOLDER), &names, &err));
    uint64_t total = 0;
    for (size_t i = 0; i < names.count; i++) {
        struct stat status;
        if (stat(data_path(LAYERS_FOLDER "/%s", names.items[i]), &status) == 0)
            total += status.st_size;
    }
    return total;
}

static void discarded_blocks_go_with_their_last_snapshot_and_stay_flushed(void **state)
{
    struct error err;
    uint64_t before = layer_bytes();
    capture("full", AUTHOR, 0, BLOCKS, 7);
    capture("emptied", AUTHOR, 5, BLOCKS - 10, 0);
    slot_close(slots, "slot");
    {
        AUTO_ROOT struct root *snapshot = root_get(snapshots, "emptied", &err);
        assert_ok(root_flush(snapshot, &err));
    }
    delete_snapshot("full");
    assert_eventually(layer_bytes() < before + MiB);

    close_store();
    open_store();
    assert_holds("emptied", &model);
    assert_null(strchr(strrchr(only_file(SNAPSHOTS_FOLDER, "emptied"), '/'), '.'));
    AUTO_CHAIN struct chain disk = chain_of("emptied", ROLE_DISK);
    flip_byte(data_path(LAYERS_FOLDER "/%s", layer_id(disk.layers[TEMPLATE_DEPTH])), PAGE);
    AUTO_STACK struct stack *stack = stack_build(&disk, &err);
    uint8_t page[PAGE];
    assert_fails(stack_read(stack, 0, 1, page, &err), "damaged");
}

static void what_is_published_stays_and_what_is_orphaned_is_merged(void **state)
{
    struct error err;
    capture("own", AUTHOR, 500, 300, 9);
    AUTO_CHAIN struct chain memory = chain_of("own", ROLE_MEMORY);
    AUTO_JSON json_t *description = json_object();
    assert_ok(layer_describe(memory.layers[TEMPLATE_DEPTH - 1], description, &err));
    slot_close(slots, "slot");
    delete_snapshot("template");

    /* The memory has been looked at by the time that the disk is merged. */
    assert_eventually(depth_in("own", ROLE_DISK) == 1);
    assert_int_equal(depth_in("own", ROLE_MEMORY), TEMPLATE_DEPTH + 1);
    assert_holds("own", &model);
}

static void a_block_that_rots_after_it_was_read_is_not_copied(void **state)
{
    struct error err;
    capture("own", "", 0, 1, 9);
    AUTO_CHAIN struct chain disk = chain_of("own", ROLE_DISK);
    struct layer *top = disk.layers[TEMPLATE_DEPTH];
    assert_ok(layer_flush(top, &err));
    assert_slot_holds_the_model();
    flip_byte(data_path(LAYERS_FOLDER "/%s", layer_id(top)), PAGE);

    AUTO_STACK struct stack *stack = stack_build(&disk, &err);
    AUTO_SPLICE struct splice splice = { 0 };
    struct run run = { TEMPLATE_DEPTH, 1 };
    atomic_bool stop = false;
    assert_fails(merge_copy(roots_layers(snapshots), stack, run, &stop, &splice, &err), "damaged");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(depth_and_copies_are_logarithmic),
        cmocka_unit_test(waste_is_merged_only_where_that_frees_it),
        cmocka_unit_test_setup_teardown(a_running_slot_stays_shallow_and_shares_its_template,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(kept_snapshots_stay_as_they_were_through_restores, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(
            discarded_blocks_go_with_their_last_snapshot_and_stay_flushed, set_up, tear_down),
        cmocka_unit_test_setup_teardown(what_is_published_stays_and_what_is_orphaned_is_merged,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_block_that_rots_after_it_was_read_is_not_copied, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
