#include "live.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "store/daemon.h"
#include "store/layout.h"

#define EXIT_SKIP 77

struct store *store;
const struct snapshot_parts no_parts;

void live_main(int argc, char **argv)
{
    if (argc == 4 && text_equal(argv[1], "store")) {
        prctl(PR_SET_PDEATHSIG, SIGTERM); /* a test that crashes leaves no store behind */
        struct error err;
        if (store_daemon_run(argv[3], &err) == 0)
            exit(0);
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
    if (access("/dev/fuse", R_OK | W_OK) < 0 || unshare(CLONE_NEWNS) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0) {
        fprintf(stderr, "SKIPPED: the store's process needs root and /dev/fuse: %m\n");
        exit(EXIT_SKIP);
    }
}

static void put_page(int fd, uint64_t offset, uint8_t value)
{
    uint8_t page[PAGE];
    memset(page, value, sizeof(page));
    assert_int_equal(pwrite_all(fd, page, sizeof(page), offset), 0);
}

static void import_image(void)
{
    AUTO_FREE char *disk_path = xstrdup(data_path("disk.img"));
    AUTO_FREE char *tools_path = xstrdup(data_path("tools.img"));
    AUTO_CLOSE int disk = open(disk_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    AUTO_CLOSE int tools = open(tools_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    put_page(disk, 0, 'd');
    put_page(disk, MiB, 'e');
    put_page(tools, 0, 't');
    struct error err;
    assert_ok(store_import(store, "image", disk_path, DISK_SIZE, tools_path, &no_parts, &err));
}

static void boot_image(void)
{
    struct error err;
    open_slot("boot", NULL);
    assert_ok(store_slot_bind(store, "boot", "image", false, &err));
    AUTO_FREE uint8_t *memory = xmalloc(16 * PAGE);
    for (int page = 0; page < 16; page++)
        memset(memory + page * PAGE, page + 1, PAGE);
    struct memory_range all = { 0, 16 * PAGE };
    struct memory_changes changes = changes_of(memory, &all, 1);
    assert_ok(store_slot_capture(store, "boot", "booted", MEMORY_SIZE, &changes, &no_parts, &err));
    assert_ok(store_slot_close(store, "boot", &err));
}

int live_start(void **state)
{
    if (!data_dir)
        assert_int_equal(make_data_dir(state), 0);
    struct error err;
    store = store_attach(data_dir, THIS_PROGRAM, &err);
    if (!store)
        fail_msg("%s", err.message);
    import_image();
    boot_image();
    return 0;
}

int live_start_on_a_small_disk(void **state)
{
    assert_int_equal(make_data_dir(state), 0);
    assert_int_equal(mount("small", data_dir, "tmpfs", 0, "size=512k"), 0);
    return live_start(state);
}

int live_stop(void **state)
{
    struct error err;
    assert_ok(store_shutdown(data_dir, &err));
    store_detach(take_pointer(&store));
    assert_false(store_is_mounted());

    AUTO_BUFFER struct buffer log = { 0 };
    assert_ok(file_read(AT_FDCWD, data_path(LOG_FILE), MiB, &log, &err));
    const char *text = buffer_text(&log);
    bool clean = !strstr(text, "Sanitizer") && !strstr(text, "runtime error") &&
                 !strstr(text, "still in use") && !strstr(text, "unfinished");
    umount2(data_dir, MNT_DETACH); /* a test may have given it a file system of its own */
    assert_int_equal(remove_data_dir(state), 0);
    if (!clean)
        fail_msg("%s", text);
    return 0;
}

void open_slot(const char *slot, const char *snapshot)
{
    struct error err;
    AUTO_FREE char *folder = NULL;
    assert_ok(store_slot_open(store, slot, DISK_SIZE, &folder, &err));
    assert_int_equal(access(folder, F_OK), 0);
    if (snapshot)
        assert_ok(store_slot_bind(store, slot, snapshot, true, &err));
}

int open_file(const char *slot, const char *file, int flags)
{
    return open(data_path(MOUNT_FOLDER "/%s/%s", slot, file), flags | O_CLOEXEC);
}

void write_page(const char *slot, uint64_t offset, uint8_t value)
{
    AUTO_CLOSE int disk = open_file(slot, "disk", O_WRONLY);
    put_page(disk, offset, value);
}

bool page_is(const char *slot, const char *file, uint64_t offset, uint8_t value)
{
    AUTO_CLOSE int fd = open_file(slot, file, O_RDONLY);
    uint8_t page[PAGE];
    return pread_all(fd, page, sizeof(page), offset) == 0 && is_filled(page, sizeof(page), value);
}

int capture_page(const char *slot, const char *snapshot, size_t page, uint8_t value,
                 struct error *err)
{
    AUTO_FREE uint8_t *memory = xmalloc((page + 1) * PAGE);
    memset(memory + page * PAGE, value, PAGE);
    struct memory_range range = { page * PAGE, PAGE };
    struct memory_changes changes = changes_of(memory, &range, 1);
    return store_slot_capture(store, slot, snapshot, MEMORY_SIZE, &changes, &no_parts, err);
}

bool has_snapshot(const char *name)
{
    struct error err;
    AUTO_STRINGS struct strings names = { 0 };
    assert_ok(store_list_snapshots(store, &names, &err));
    return strings_contain(&names, name);
}

pid_t store_pid(void)
{
    AUTO_CLOSE int fd = open(data_path(LOCK_FILE), O_RDONLY | O_CLOEXEC);
    struct flock lock = { .l_type = F_WRLCK };
    assert_int_equal(fcntl(fd, F_GETLK, &lock), 0);
    return lock.l_type == F_UNLCK ? 0 : lock.l_pid;
}

void kill_store(void)
{
    assert_int_equal(pidfd_send_signal(store_exit_fd(store), SIGKILL, NULL, 0), 0);
    assert_true(fd_wait(store_exit_fd(store), POLLIN, deadline_in(30 * SECOND)) & POLLIN);
}

bool store_is_mounted(void)
{
    struct error err;
    AUTO_BUFFER struct buffer mounts = { 0 };
    assert_ok(file_read(AT_FDCWD, "/proc/self/mounts", 16 * MiB, &mounts, &err));
    AUTO_FREE char *ending = xasprintf("%s/" MOUNT_FOLDER, strrchr(data_dir, '.'));
    return strstr(buffer_text(&mounts), ending) != NULL;
}
