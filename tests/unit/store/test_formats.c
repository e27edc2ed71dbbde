/* Manifests and layers at rest: who keeps them, and what happens when they are damaged. */
#include "fixture.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "store/layout.h"
#include "store/pack.h"
#include "store/root.h"

#define PAGES 200 /* enough for a capture to use its threads and allocate ahead */

static struct roots *snapshots;

static void reopen(void)
{
    struct error err;
    if (snapshots)
        roots_close(snapshots);
    snapshots = roots_open(data_dir, &err);
    if (!snapshots)
        fail_msg("%s", err.message);
}

static struct layer *new_layer(uint8_t value)
{
    struct error err;
    struct layer *layer = layer_reserve(roots_layers(snapshots));
    AUTO_CLOSE int fd = layer_create_file(roots_layers(snapshots)->dir, layer_id(layer), &err);
    struct memory_range all = { 0, PAGES * PAGE };
    AUTO_FREE uint8_t *pages = xmalloc(all.len);
    memset(pages, value, all.len);
    struct memory_changes changes = changes_of(pages, &all, 1);
    assert_ok(pack_changes(fd, &changes, all.len, &err));
    return layer;
}

/* A disk of one new layer, over a shared one if that is given. */
static void new_snapshot(const char *name, struct layer *shared, uint8_t value)
{
    struct error err;
    AUTO_CHAIN struct chain disk = { .size = PAGES * PAGE };
    if (shared)
        chain_push(&disk, layer_hold(shared));
    chain_push(&disk, new_layer(value));
    struct snapshot_parts parts = { .machine = { (uint8_t *)"machine", 7 } };
    struct chain chains[ROLE_COUNT] = { [ROLE_DISK] = disk };
    assert_ok(root_create(snapshots, name, chains, NULL, &parts, &err));
}

static void flush(const char *name)
{
    struct error err;
    AUTO_ROOT struct root *snapshot = root_get(snapshots, name, &err);
    assert_non_null(snapshot);
    assert_ok(root_flush(snapshot, &err));
}

/* The value that fills one page of a snapshot's disk. */
static int read_page(const char *name, uint32_t block, struct error *err)
{
    AUTO_ROOT struct root *snapshot = root_get(snapshots, name, err);
    struct stack *stack = snapshot ? root_open_stack(snapshot, ROLE_DISK, err) : NULL;
    if (!stack)
        return -1;
    uint8_t page[PAGE];
    int result = stack_read(stack, block, 1, page, err);
    root_close_stack(snapshot, ROLE_DISK);
    if (result < 0)
        return -1;
    assert_true(is_filled(page, sizeof(page), page[0]));
    return page[0];
}

static size_t count_listed(void)
{
    AUTO_STRINGS struct strings names = { 0 };
    roots_list(snapshots, false, &names);
    return names.count;
}

static uint64_t size_of(const char *path)
{
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status.st_size;
}

static void a_layer_goes_with_its_last_snapshot(void **state)
{
    struct error err;
    struct layer *shared = new_layer('s');
    new_snapshot("a", shared, 'a');
    new_snapshot("b", shared, 'b');
    layer_release(shared);
    assert_ok(file_replace(AT_FDCWD, data_path(LAYERS_FOLDER "/orphan"), "x", 1, false, &err));

    reopen();
    assert_int_equal(count_layers(), 3);
    assert_ok(root_delete(snapshots, "a", &err));
    assert_int_equal(count_layers(), 2);
    assert_int_equal(read_page("b", 0, &err), 'b');
    assert_ok(root_delete(snapshots, "b", &err));
    assert_int_equal(count_layers(), 0);
}

static void users_share_one_stack_and_idle_snapshots_keep_no_descriptor(void **state)
{
    struct error err;
    size_t before = count_files("/proc/self/fd");
    new_snapshot("a", NULL, 'a');
    AUTO_ROOT struct root *snapshot = root_get(snapshots, "a", &err);
    struct stack *first = root_open_stack(snapshot, ROLE_DISK, &err);
    assert_ptr_equal(root_open_stack(snapshot, ROLE_DISK, &err), first);
    assert_int_equal(count_files("/proc/self/fd"), before + 1);
    root_close_stack(snapshot, ROLE_DISK);
    root_close_stack(snapshot, ROLE_DISK);
    assert_int_equal(count_files("/proc/self/fd"), before);
}

static void zero_pages_take_no_space(void **state)
{
    struct error err;
    struct layer *shared = new_layer(0);
    assert_int_equal(size_of(only_file(LAYERS_FOLDER, "")), PAGE + sizeof(struct extent));
    layer_release(shared);

    shared = new_layer('s');
    new_snapshot("a", shared, 0);
    layer_release(shared);
    assert_int_equal(read_page("a", 0, &err), 0);
}

static void a_reboot_removes_what_was_not_flushed(void **state)
{
    struct error err;
    new_snapshot("flushed", NULL, 'f');
    flush("flushed");
    new_snapshot("torn", NULL, 't');
    AUTO_FREE char *unflushed = xstrdup(only_file(SNAPSHOTS_FOLDER, "torn."));
    assert_int_equal(rename(unflushed, data_path(SNAPSHOTS_FOLDER "/torn.an-earlier-boot")), 0);
    new_snapshot("recent", NULL, 'r');

    reopen();
    assert_fails(read_page("torn", 0, &err), "no snapshot torn");
    assert_int_equal(read_page("flushed", 0, &err), 'f');
    assert_int_equal(read_page("recent", 0, &err), 'r');
    assert_int_equal(count_layers(), 2);
    assert_int_equal(access(data_path(SNAPSHOTS_FOLDER "/flushed"), F_OK), 0);
}

static void any_damage_to_a_manifest_is_found_and_loses_no_layer(void **state)
{
    struct error err;
    new_snapshot("good", NULL, 'g');
    new_snapshot("bad", NULL, 'b');
    AUTO_FREE char *path = xstrdup(only_file(SNAPSHOTS_FOLDER, "bad"));
    for (uint64_t at = 0; at < size_of(path); at += 5) {
        flip_byte(path, at);
        reopen();
        assert_fails(read_page("bad", 0, &err), "manifest is damaged");
        assert_int_equal(read_page("good", 0, &err), 'g');
        assert_int_equal(count_listed(), 1);
        flip_byte(path, at);
    }
    reopen();
    assert_int_equal(read_page("bad", 0, &err), 'b');

    assert_int_equal(truncate(path, 0), 0);
    reopen();
    assert_fails(read_page("bad", 0, &err), "manifest is damaged");
    assert_ok(root_delete(snapshots, "bad", &err));
    assert_int_equal(count_layers(), 1);
}

static void a_manifest_of_version_1_is_read(void **state)
{
    struct error err;
    new_snapshot("old", NULL, 'o');
    AUTO_FREE char *path = xstrdup(only_file(SNAPSHOTS_FOLDER, "old"));
    AUTO_BUFFER struct buffer bytes = { 0 };
    assert_ok(file_read(AT_FDCWD, path, MiB, &bytes, &err));
    const size_t header = 48, authorship = 32;
    memmove(bytes.data + authorship, bytes.data, header);
    buffer_consume(&bytes, authorship);
    bytes.data[8] = 1;
    uint64_t checksum = XXH3_64bits(bytes.data, bytes.len - sizeof(checksum));
    memcpy(bytes.data + bytes.len - sizeof(checksum), &checksum, sizeof(checksum));
    assert_ok(file_replace(AT_FDCWD, path, bytes.data, bytes.len, false, &err));
    reopen();
    assert_int_equal(read_page("old", 0, &err), 'o');
}

static void a_torn_description_is_written_again(void **state)
{
    struct error err;
    AUTO_JSON json_t *description = json_pack("{ss}", "kind", "any");
    AUTO_CHAIN struct chain held = { 0 };
    chain_push(&held, layer_adopt(roots_layers(snapshots), description, &err));
    assert_int_equal(truncate(only_file(LAYERS_FOLDER, ""), 0), 0);
    chain_push(&held, layer_adopt(roots_layers(snapshots), description, &err));
    AUTO_JSON json_t *read = layer_description(held.layers[0], &err);
    assert_true(json_equal(read, description));
}

static void assert_flips_are_found(const char *path, uint64_t start, uint64_t len)
{
    struct error err;
    for (uint64_t at = start; at < start + len; at++) {
        flip_byte(path, at);
        assert_fails(read_page("a", 0, &err), "damaged");
        flip_byte(path, at);
    }
}

static void a_damaged_header_or_index_is_found_before_any_flush(void **state)
{
    struct error err;
    new_snapshot("a", NULL, 'a');
    AUTO_FREE char *path = xstrdup(only_file(LAYERS_FOLDER, ""));
    assert_flips_are_found(path, 0, sizeof(struct layer_header));
    assert_flips_are_found(path, (1 + PAGES) * PAGE, sizeof(struct extent));
    assert_int_equal(read_page("a", 0, &err), 'a');

    assert_int_equal(unlink(path), 0);
    reopen();
    assert_fails(read_page("a", 0, &err), "No such file");
}

static uint32_t first_place(const char *path)
{
    struct error err;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct layer_header header;
    AUTO_EXTENTS struct extents index = { 0 };
    assert_ok(layer_file_load(fd, &header, &index, &err));
    return index.items[0].place;
}

static void a_damaged_block_is_never_served_after_a_flush(void **state)
{
    struct error err;
    new_snapshot("a", NULL, 'a');
    flush("a");
    AUTO_FREE char *path = xstrdup(only_file(LAYERS_FOLDER, ""));
    uint32_t place = first_place(path);
    uint64_t checksum = size_of(path) - (PLACE_FIRST + PAGES - place) * sizeof(uint64_t);
    assert_flips_are_found(path, checksum, sizeof(uint64_t));

    flip_byte(path, (place + 2) * PAGE - 1);
    reopen();
    flush("a");
    assert_fails(read_page("a", 1, &err), "is damaged");
    assert_int_equal(read_page("a", 2, &err), 'a');

    assert_int_equal(truncate(path, (off_t)size_of(path) - 1), 0);
    assert_fails(read_page("a", 2, &err), "cut short");
}

static void an_image_may_end_in_the_middle_of_a_block(void **state)
{
    struct error err;
    AUTO_FREE char *image = xstrdup(data_path("image"));
    assert_ok(file_replace(AT_FDCWD, image, "abc", 3, false, &err));
    AUTO_CHAIN struct chain chain = { .size = PAGE };
    chain_push(&chain, layer_reserve(roots_layers(snapshots)));
    AUTO_CLOSE int fd =
        layer_create_file(roots_layers(snapshots)->dir, layer_id(chain.layers[0]), &err);
    assert_ok(pack_image(fd, image, PAGE, &err));

    struct stack *stack = stack_build(&chain, &err);
    uint8_t page[PAGE];
    assert_ok(stack_read(stack, 0, 1, page, &err));
    assert_memory_equal(page, "abc", 3);
    assert_true(is_filled(page + 3, PAGE - 3, 0));
    stack_release(stack);
}

static int start(void **state)
{
    assert_int_equal(make_data_dir(state), 0);
    reopen();
    return 0;
}

static int stop(void **state)
{
    roots_close(take_pointer(&snapshots));
    return remove_data_dir(state);
}

#define in_new_store(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_new_store(a_layer_goes_with_its_last_snapshot),
        in_new_store(users_share_one_stack_and_idle_snapshots_keep_no_descriptor),
        in_new_store(zero_pages_take_no_space),
        in_new_store(a_reboot_removes_what_was_not_flushed),
        in_new_store(any_damage_to_a_manifest_is_found_and_loses_no_layer),
        in_new_store(a_manifest_of_version_1_is_read),
        in_new_store(a_torn_description_is_written_again),
        in_new_store(a_damaged_header_or_index_is_found_before_any_flush),
        in_new_store(a_damaged_block_is_never_served_after_a_flush),
        in_new_store(an_image_may_end_in_the_middle_of_a_block),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
