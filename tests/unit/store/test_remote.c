/* A real store whose remote is a folder. Each test starts with `booted` published as "saved". */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "live.h"

#include "base/thread.h"
#include "store/layout.h"
#include "store/remote/client.h"
#include "store/remote/gc.h"
#include "store/remote/layout.h"

#define STALLED_READERS 100

static struct remote_store *remote;

static int configure(uint64_t cache_size, const char *folder, struct error *err)
{
    AUTO_JSON json_t *settings = json_pack("{sI s{ss+}}", "cacheSize", (json_int_t)cache_size,
                                           "remote", "url", "file://", data_path("%s", folder));
    return store_configure(store, settings, err);
}

static void limit_cache(uint64_t size)
{
    struct error err;
    assert_ok(configure(size, "remote", &err));
}

static int join(char node[ID_SIZE], struct error *err)
{
    return store_remote_join(store, node, deadline_in(60 * SECOND), err);
}

static void empty_cache(void)
{
    limit_cache(1);
    limit_cache(GiB);
}

static int publish(const char *key, const char *snapshot, struct error *err)
{
    return store_remote_publish(store, &(struct remote_order){ key, NULL, "1", NULL, snapshot },
                                err);
}

static int set_up(void **state)
{
    struct error err;
    if (live_start(state) < 0)
        return -1;
    assert_int_equal(mkdir(data_path("remote"), 0700), 0);
    AUTO_JSON json_t *settings = json_pack("{ss+}", "url", "file://", data_path("remote"));
    assert_non_null(remote = remote_open(settings, &err));
    limit_cache(GiB);
    assert_ok(publish("saved", "booted", &err));
    return 0;
}

static int tear_down(void **state)
{
    remote_release(&remote);
    return live_stop(state);
}

/* Leaves the store with nothing but "booted", as the remote has it. */
static void start_afresh(void)
{
    struct error err;
    assert_ok(store_delete(store, "booted", &err));
    assert_ok(store_delete(store, "image", &err));
    assert_eventually(count_layers() == 0);
    empty_cache();
    AUTO_JSON json_t *entry = store_remote_get(store, "saved", &err);
    char name[ID_SIZE];
    assert_ok(store_remote_adopt(store, "saved", entry, name, NULL, &err));
    assert_string_equal(name, "booted");
}

static struct gc_report collect(void)
{
    struct error err;
    struct gc_report report;
    assert_ok(gc_run(remote, &(struct gc_order){ .interrupted = &(atomic_bool){ false } }, &report,
                     &err));
    json_decref(report.nodes);
    return report;
}

static json_int_t cache_figure(const char *name)
{
    struct error err;
    AUTO_JSON json_t *status = store_cache_status(store, 50 * SECOND, &err);
    return json_integer_value(json_object_get(status, name));
}

static void move_remote(const char *from, const char *to)
{
    AUTO_FREE char *path = xstrdup(data_path("%s", from));
    assert_int_equal(rename(path, data_path("%s", to)), 0);
}

static void what_is_unpublished_is_never_evicted(void **state)
{
    struct error err;
    open_slot("a", "booted");
    write_page("a", 8 * PAGE, 'p');
    assert_ok(capture_page("a", "published", 0, 'm', &err));
    write_page("a", 9 * PAGE, 'u');
    assert_ok(capture_page("a", "unpublished", 1, 'n', &err));
    assert_ok(publish("next", "published", &err));
    empty_cache();

    assert_true(page_is("a", "disk", 9 * PAGE, 'u'));
    assert_int_equal(cache_figure("cacheUsed"), 0);
    assert_true(page_is("a", "disk", 8 * PAGE, 'p'));
    assert_true(cache_figure("cacheUsed") > 0);
}

static void a_damaged_pack_is_never_served(void **state)
{
    struct error err;
    start_afresh();
    AUTO_STRINGS struct strings packs = { 0 };
    assert_ok(list_folder(AT_FDCWD, data_path("remote/packs"), &packs, &err));
    for (size_t i = 0; i < packs.count; i++)
        flip_byte(data_path("remote/packs/%s", packs.items[i]), 10);
    open_slot("a", "booted");
    AUTO_CLOSE int disk = open_file("a", "disk", O_RDONLY);
    uint8_t page[PAGE];
    assert_int_equal(pread(disk, page, PAGE, 0), -1);

    for (size_t i = 0; i < packs.count; i++)
        flip_byte(data_path("remote/packs/%s", packs.items[i]), 10);
    assert_true(page_is("a", "disk", 0, 'd'));
}

static atomic_uint readers_begun, readers_served;

static void read_first_page(void *fd)
{
    uint8_t page[PAGE];
    readers_begun++;
    readers_served += pread(*(int *)fd, page, PAGE, 0) == PAGE && is_filled(page, PAGE, 'd');
}

static void an_outage_stalls_only_those_who_need_the_remote(void **state)
{
    struct error err;
    start_afresh();
    open_slot("a", "booted");
    assert_true(page_is("a", "tools", 0, 't'));
    move_remote("remote", "gone");

    AUTO_CLOSE int disk = open_file("a", "disk", O_RDONLY);
    pthread_t readers[STALLED_READERS];
    for (size_t i = 0; i < STALLED_READERS; i++)
        assert_ok(thread_start(&readers[i], "reader", read_first_page, &disk, &err));
    assert_eventually(readers_begun == STALLED_READERS);
    assert_true(page_is("a", "tools", 0, 't'));
    write_page("a", 8 * PAGE, 'w');
    assert_ok(capture_page("a", "meanwhile", 0, 'm', &err));
    assert_ok(store_flush(store, "meanwhile", &err));
    assert_fails(publish("next", "meanwhile", &err), "out of reach");
    assert_int_equal(readers_served, 0);

    move_remote("gone", "remote");
    for (size_t i = 0; i < STALLED_READERS; i++)
        pthread_join(readers[i], NULL);
    assert_int_equal(readers_served, STALLED_READERS);
    assert_ok(publish("next", "meanwhile", &err));
}

static void gc_spares_what_a_node_holds_even_while_it_is_down(void **state)
{
    struct error err;
    start_afresh();
    assert_ok(store_remote_withdraw(store, "saved", NULL, &err));
    kill_store();
    collect();
    assert_ok(store_restart(store, &err));
    open_slot("a", "booted");
    assert_ok(store_delete(store, "booted", &err));
    collect();
    assert_true(page_is("a", "disk", MiB, 'e'));
    assert_true(page_is("a", "ram", 15 * PAGE, 16));

    char node[ID_SIZE];
    assert_ok(join(node, &err));
    assert_ok(store_slot_close(store, "a", &err));
    assert_eventually(count_files(data_path("remote/holds/%s", node)) == 0);
    assert_int_equal(collect().kept.objects, 0);
    assert_int_equal(count_files(data_path("remote/packs")), 0);
}

static void nothing_relies_on_what_a_running_gc_may_remove(void **state)
{
    struct error err;
    start_afresh();
    assert_ok(remote_put(remote, REMOTE_COLLECTORS "other", NULL, &err));
    assert_fails(publish("again", "booted", &err), "`ramet gc` is running");
    struct gc_report report;
    assert_fails(gc_run(remote, &(struct gc_order){ 0 }, &report, &err), "another `ramet gc`");
    json_decref(report.nodes);
    assert_ok(remote_remove(remote, REMOTE_COLLECTORS "other", &err));
    assert_ok(publish("again", "booted", &err));
}

static void gc_stops_at_an_entry_that_it_cannot_read(void **state)
{
    struct error err;
    flip_byte(data_path("remote/entries/saved"), 20);
    struct gc_report report;
    struct gc_order order = { .interrupted = &(atomic_bool){ false } };
    assert_fails(gc_run(remote, &order, &report, &err), "entries/saved: it is damaged");
    json_decref(report.nodes);
    assert_int_equal(count_files(data_path("remote/manifests")), 1);
}

static void the_second_start_prefetches_what_the_first_read(void **state)
{
    struct error err;
    store_remote_expect_start(store, "booted");
    open_slot("a", "booted");
    assert_true(page_is("a", "disk", 0, 'd'));
    assert_ok(store_slot_close(store, "a", &err));
    assert_eventually(access(data_path("remote/traces"), F_OK) == 0 &&
                      count_files(data_path("remote/traces")));

    start_afresh();
    open_slot("tables", "booted");
    assert_ok(store_slot_close(store, "tables", &err));
    json_int_t before = cache_figure("fetched");
    store_remote_expect_start(store, "booted");
    assert_eventually(cache_figure("fetched") > before);
    move_remote("remote", "gone");
    open_slot("b", "booted");
    assert_true(page_is("b", "disk", 0, 'd'));
}

static void a_wrong_remote_or_none_does_not_replace_the_right_one(void **state)
{
    struct error err;
    start_afresh();
    open_slot("a", "booted");
    assert_ok(make_folders(data_path("other/nodes"), 0700, &err));
    assert_fails(configure(GiB, "other", &err), "is not the remote that");
    assert_fails(configure(GiB, "mistyped", &err), "out of reach");
    AUTO_JSON json_t *none = json_pack("{sI}", "cacheSize", (json_int_t)GiB);
    assert_fails(store_configure(store, none, &err), "set store.remote again");
    assert_true(page_is("a", "disk", 0, 'd'));

    move_remote("remote", "moved");
    assert_ok(configure(GiB, "moved", &err));
    assert_true(page_is("a", "tools", 0, 't'));
}

static void an_earlier_version_does_not_replace_a_later(void **state)
{
    struct error err;
    const char *const steps[][2] = { { "10", "10" }, { "9", "10" }, { "11", "11" } };
    for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
        struct remote_order order = { "saved", NULL, steps[i][0] };
        assert_ok(store_remote_publish(store, &order, &err));
        AUTO_JSON json_t *entry = store_remote_get(store, "saved", &err);
        assert_string_equal(json_get_text(entry, "version", ""), steps[i][1]);
    }
}

static void a_new_id_holds_the_layers_of_the_old(void **state)
{
    struct error err;
    char old[ID_SIZE], new[ID_SIZE];
    start_afresh();
    assert_ok(store_remote_withdraw(store, "saved", NULL, &err));
    assert_ok(join(old, &err));
    assert_int_equal(unlink(data_path(NODE_FILE)), 0);
    assert_ok(join(new, &err));
    assert_string_not_equal(new, old);

    assert_ok(remove_tree(data_path("remote/holds/%s", old), &err));
    collect();
    open_slot("a", "booted");
    assert_true(page_is("a", "disk", MiB, 'e'));
    assert_true(page_is("a", "ram", 15 * PAGE, 16));
}

static void a_new_node_does_not_make_the_shared_folder(void **state)
{
    struct error err;
    move_remote("remote", "gone");
    assert_fails(remote_put(remote, REMOTE_NODES "new", NULL, &err), "not mounted");
    assert_int_equal(access(data_path("remote"), F_OK), -1);
}

#define remote_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(int argc, char **argv)
{
    live_main(argc, argv);
    const struct CMUnitTest tests[] = {
        remote_test(what_is_unpublished_is_never_evicted),
        remote_test(a_damaged_pack_is_never_served),
        remote_test(an_outage_stalls_only_those_who_need_the_remote),
        remote_test(gc_spares_what_a_node_holds_even_while_it_is_down),
        remote_test(nothing_relies_on_what_a_running_gc_may_remove),
        remote_test(gc_stops_at_an_entry_that_it_cannot_read),
        remote_test(the_second_start_prefetches_what_the_first_read),
        remote_test(a_wrong_remote_or_none_does_not_replace_the_right_one),
        remote_test(an_earlier_version_does_not_replace_a_later),
        remote_test(a_new_id_holds_the_layers_of_the_old),
        remote_test(a_new_node_does_not_make_the_shared_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
