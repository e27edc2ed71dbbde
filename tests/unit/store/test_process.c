/* The store as a process: starting it, outliving others, and being killed. */
#include "live.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "store/layout.h"
#include "store/protocol.h"

static void restart_store(void)
{
    struct error err;
    kill_store();
    assert_ok(store_restart(store, &err));
    assert_int_equal(fd_wait(store_exit_fd(store), POLLIN, 0), 0);
}

static void attaching_again_finds_the_same_store_and_slots(void **state)
{
    struct error err;
    pid_t pid = store_pid();
    open_slot("a", "booted");
    store_detach(store);
    store = store_attach(data_dir, "/absent", &err);
    assert_non_null(store);
    assert_int_equal(store_pid(), pid);
    assert_int_equal(getsid(pid), pid);

    AUTO_STRINGS struct strings slots = { 0 };
    assert_ok(store_list_slots(store, &slots, &err));
    assert_int_equal(slots.count, 1);
    assert_string_equal(slots.items[0], "a");
}

static void the_store_inherits_no_descriptor(void **state)
{
    int ends[2];
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0); /* inheritable on purpose */
    restart_store();
    close(ends[1]);
    assert_true(fd_wait(ends[0], POLLIN, 0) & POLLHUP);
    close(ends[0]);
}

static void snapshots_survive_a_kill_and_slots_do_not(void **state)
{
    struct error err;
    open_slot("a", "booted");
    write_page("a", 0, 'A');
    assert_ok(capture_page("a", "paused", 0, 'x', &err));
    write_page("a", 0, 'B');
    AUTO_CLOSE int old = open_file("a", "disk", O_RDWR);
    assert_int_equal(count_layers(), FIRST_LAYERS + 3);

    kill_store();
    assert_fails(store_flush(store, "paused", &err), "not running");
    assert_int_equal(err.kind, ERROR_DISCONNECTED);
    assert_ok(store_restart(store, &err));
    assert_int_equal(pwrite(old, "x", 1, 0), -1);
    assert_int_equal(count_layers(), FIRST_LAYERS + 2);
    open_slot("a", "paused");
    assert_true(page_is("a", "disk", 0, 'A') && page_is("a", "ram", 0, 'x'));
}

static void a_torn_snapshot_is_never_listed(void **state)
{
    struct error err;
    assert_ok(store_flush(store, "image", &err));
    AUTO_FREE char *unflushed = xstrdup(only_file(SNAPSHOTS_FOLDER, "booted."));
    assert_int_equal(rename(unflushed, data_path(SNAPSHOTS_FOLDER "/booted.an-earlier-boot")), 0);
    restart_store();
    assert_true(has_snapshot("image"));
    assert_false(has_snapshot("booted"));
    assert_int_equal(count_layers(), FIRST_LAYERS - 1);
}

static void a_damaged_block_is_an_error_in_the_mount(void **state)
{
    struct error err;
    assert_ok(store_flush(store, "booted", &err));
    AUTO_STRINGS struct strings layers = { 0 };
    assert_ok(list_folder(AT_FDCWD, data_path(LAYERS_FOLDER), &layers, &err));
    for (size_t i = 0; i < layers.count; i++)
        flip_byte(data_path(LAYERS_FOLDER "/%s", layers.items[i]), PAGE);

    open_slot("a", "booted");
    assert_true(!page_is("a", "ram", 0, 1) && errno == EIO);
    assert_true(!page_is("a", "disk", 0, 'd') && errno == EIO);
    assert_true(page_is("a", "ram", PAGE, 2) && page_is("a", "disk", MiB, 'e'));
}

static int stop_here(void *context, const struct memory_range *ranges, size_t count, void *out,
                     struct error *err)
{
    return raise(SIGSTOP);
}

static void a_server_killed_in_a_capture_leaves_no_layer(void **state)
{
    struct error err;
    open_slot("a", "booted");
    pid_t server = fork();
    if (server == 0) {
        struct memory_range range = { 0, PAGE };
        struct memory_changes changes = { &range, 1, stop_here };
        _exit(store_slot_capture(store, "a", "s", MEMORY_SIZE, &changes, &no_parts, &err));
    }
    assert_int_equal(waitpid(server, NULL, WUNTRACED), server);
    size_t during = count_layers();
    bool answers_meanwhile = has_snapshot("booted");
    kill(server, SIGKILL);
    assert_int_equal(waitpid(server, NULL, 0), server);

    assert_true(answers_meanwhile);
    assert_int_equal(during, FIRST_LAYERS + 1);
    assert_eventually(count_layers() == FIRST_LAYERS);
    assert_ok(capture_page("a", "s", 0, 'x', &err));
}

static void shutdown_clears_the_mount_of_a_killed_store(void **state)
{
    struct error err;
    kill_store();
    assert_true(store_is_mounted());
    assert_ok(store_shutdown(data_dir, &err));
    assert_false(store_is_mounted());
    assert_ok(store_shutdown(data_path("absent"), &err));
}

static void shutdown_keeps_snapshots_and_discards_open_slots(void **state)
{
    struct error err;
    open_slot("a", "booted");
    write_page("a", 0, 'A');
    AUTO_CLOSE int held = open_file("a", "ram", O_RDONLY);
    assert_ok(store_shutdown(data_dir, &err));
    assert_int_equal(store_pid(), 0);
    assert_int_equal(count_layers(), FIRST_LAYERS);
    assert_ok(store_restart(store, &err));
    assert_true(has_snapshot("booted"));
}

static void the_store_ends_when_its_mount_is_taken_away(void **state)
{
    assert_int_equal(umount(data_path(MOUNT_FOLDER)), 0);
    assert_true(fd_wait(store_exit_fd(store), POLLIN, deadline_in(30 * SECOND)) & POLLIN);
}

static void another_version_of_the_protocol_is_refused(void **state)
{
    struct error err;
    AUTO_CLOSE int dir = open(data_dir, O_PATH | O_CLOEXEC);
    AUTO_CLOSE int fd = protocol_connect(dir, &err);
    assert_int_equal(write_all(fd, "RAMETSTO\x63\0\0\0\0\0\0\0", 16), 0);
    struct reply reply;
    AUTO_BUFFER struct buffer message = { 0 };
    assert_ok(
        protocol_receive(fd, &reply, sizeof(reply), &message, deadline_in(30 * SECOND), &err));
    assert_true(reply.failed && reply.kind == ERROR_UNSUPPORTED);
}

static void a_store_that_cannot_start_says_why(void **state)
{
    struct error err;
    AUTO_FREE char *other = xstrdup(data_path("other"));
    assert_null(store_attach(other, "/absent", &err));
    assert_non_null(strstr(err.message, "start /absent"));

    assert_ok(file_replace(AT_FDCWD, data_path("other/store"), "", 0, false, &err));
    assert_null(store_attach(other, THIS_PROGRAM, &err));
    assert_non_null(strstr(err.message, "store/layers: Not a directory"));

    /* This program has a mount namespace of its own. */
    assert_int_equal(mount("empty", "/dev", "tmpfs", 0, NULL), 0);
    struct store *without_fuse = store_attach(other, THIS_PROGRAM, &err);
    assert_int_equal(umount("/dev"), 0);
    assert_null(without_fuse);
    assert_non_null(strstr(err.message, "modprobe fuse"));
}

int main(int argc, char **argv)
{
    live_main(argc, argv);
    const struct CMUnitTest tests[] = {
        live_test(attaching_again_finds_the_same_store_and_slots),
        live_test(the_store_inherits_no_descriptor),
        live_test(snapshots_survive_a_kill_and_slots_do_not),
        live_test(a_torn_snapshot_is_never_listed),
        live_test(a_damaged_block_is_an_error_in_the_mount),
        live_test(a_server_killed_in_a_capture_leaves_no_layer),
        live_test(shutdown_clears_the_mount_of_a_killed_store),
        live_test(shutdown_keeps_snapshots_and_discards_open_slots),
        live_test(the_store_ends_when_its_mount_is_taken_away),
        live_test(another_version_of_the_protocol_is_refused),
        live_test(a_store_that_cannot_start_says_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
