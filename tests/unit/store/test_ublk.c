/* Disks as ublk devices. This process plays the VMM. A host without ublk runs these in the lab. */
#include "live.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <sys/fanotify.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "store/layout.h"
#include "store/ublk_control.h"
#include "store/ublk_pool.h"

#define BUFFERED 0

static _Alignas(STORE_PAGE_SIZE) uint8_t data[2 * MiB];

static int choose_ublk(void)
{
    struct error err;
    assert_ok(store_choose_block(store, STORE_BLOCK_UBLK, &err));
    return 0;
}

static int start(void **state)
{
    return live_start(state) ?: choose_ublk();
}

static int start_on_a_small_disk(void **state)
{
    return live_start_on_a_small_disk(state) ?: choose_ublk();
}

static size_t count_matches(const char *pattern)
{
    glob_t found = { 0 };
    glob(pattern, 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* The block device may go a moment before the character device. */
static bool is_removed(const char *device)
{
    AUTO_FREE char *path = xasprintf("/dev/ublk[bc]%s", text_after(device, "/dev/ublkb"));
    return count_matches(path) == 0;
}

static char *open_sized(const char *slot, uint64_t size)
{
    struct error err;
    AUTO_FREE char *folder = NULL;
    char *device = NULL;
    assert_ok(store_slot_open(store, slot, size, &folder, &err));
    assert_ok(store_slot_disk(store, slot, &device, &err));
    return device;
}

static void bind_to(const char *slot, const char *snapshot)
{
    struct error err;
    assert_ok(store_slot_bind(store, slot, snapshot, true, &err));
}

static char *open_bound(const char *slot, const char *snapshot)
{
    char *device = open_sized(slot, DISK_SIZE);
    bind_to(slot, snapshot);
    return device;
}

static void close_slot(const char *slot)
{
    struct error err;
    assert_ok(store_slot_close(store, slot, &err));
}

static int open_device(const char *device, int flags)
{
    int fd = open(device, O_RDWR | O_CLOEXEC | flags);
    assert_true(fd >= 0);
    return fd;
}

static bool put(int fd, uint64_t offset, size_t len, uint8_t value)
{
    return pwrite_all(fd, memset(data, value, len), len, offset) == 0;
}

static bool holds(int fd, uint64_t offset, size_t len, uint8_t value)
{
    return pread_all(fd, memset(data, ~value, len), len, offset) == 0 &&
           is_filled(data, len, value);
}

static void a_device_shows_its_slot_at_any_sector(void **state)
{
    AUTO_FREE char *device = open_bound("a", "booted");
    AUTO_CLOSE int disk = open_device(device, O_DIRECT);
    assert_int_equal(lseek(disk, 0, SEEK_END), DISK_SIZE);
    assert_true(holds(disk, 0, PAGE, 'd') && holds(disk, MiB, PAGE, 'e'));

    assert_true(put(disk, 512, 1024, 'p') && put(disk, DISK_SIZE - 2 * MiB, 2 * MiB, 'z'));
    assert_true(holds(disk, 0, 512, 'd') && holds(disk, 512, 1024, 'p'));
    assert_true(holds(disk, 1536, PAGE - 1536, 'd'));
    assert_true(holds(disk, DISK_SIZE - 2 * MiB, 2 * MiB, 'z'));
    assert_false(put(disk, DISK_SIZE, PAGE, 'z'));

    assert_true(page_is("a", "disk", DISK_SIZE - PAGE, 'z'));
    write_page("a", 8 * PAGE, 'f');
    assert_true(holds(disk, 8 * PAGE, PAGE, 'f'));
}

static void what_an_unbound_slot_showed_does_not_stay_cached(void **state)
{
    AUTO_FREE char *device = open_sized("a", DISK_SIZE);
    AUTO_CLOSE int buffered = open_device(device, BUFFERED);
    AUTO_CLOSE int direct = open_device(device, O_DIRECT);
    assert_true(holds(buffered, 0, PAGE, 0) && holds(direct, 0, PAGE, 0));
    assert_false(put(direct, 0, PAGE, 'x'));
    assert_int_equal(posix_fadvise(buffered, MiB, 16 * MiB, POSIX_FADV_WILLNEED), 0);

    bind_to("a", "booted");
    assert_true(holds(buffered, 0, PAGE, 'd') && holds(buffered, MiB, PAGE, 'e'));
    struct error err;
    assert_ok(capture_page("a", "s", 0, 'x', &err));
}

static void a_capture_holds_what_was_still_in_the_page_cache(void **state)
{
    struct error err;
    AUTO_FREE char *device = open_bound("a", "booted");
    AUTO_CLOSE int disk = open_device(device, BUFFERED);
    for (uint64_t at = 0; at < 16 * MiB; at += sizeof(data))
        assert_true(put(disk, at + 1, sizeof(data), 'A'));
    assert_ok(capture_page("a", "s", 0, 'x', &err));
    assert_true(put(disk, PAGE, PAGE, 'B'));
    assert_ok(store_slot_capture(store, "a", "later", 0, NULL, &no_parts, &err));

    AUTO_FREE char *forked = open_bound("b", "s");
    AUTO_CLOSE int fork = open_device(forked, BUFFERED);
    assert_true(holds(fork, 0, 1, 'd'));
    for (uint64_t at = 0; at < 16 * MiB; at += sizeof(data))
        assert_true(holds(fork, at + 1, sizeof(data), 'A'));
    open_slot("c", NULL);
    assert_ok(store_slot_bind(store, "c", "later", false, &err));
    assert_true(page_is("c", "disk", PAGE, 'B'));
}

static void discards_and_zeros_take_no_space(void **state)
{
    struct error err;
    AUTO_FREE char *device = open_bound("a", "booted");
    AUTO_CLOSE int disk = open_device(device, O_DIRECT);
    assert_int_equal(ioctl(disk, BLKZEROOUT, (uint64_t[]){ 512, 512 }), 0);
    assert_true(holds(disk, 0, 512, 'd') && holds(disk, 512, 512, 0));
    assert_int_equal(ioctl(disk, BLKDISCARD, (uint64_t[]){ 0, MiB }), 0);
    assert_true(holds(disk, 0, MiB, 0) && holds(disk, MiB, PAGE, 'e'));
    /* The data folder is far smaller than this. */
    assert_int_equal(ioctl(disk, BLKZEROOUT, (uint64_t[]){ MiB, DISK_SIZE - MiB }), 0);
    assert_ok(capture_page("a", "s", 0, 'x', &err));
    open_slot("b", "s");
    assert_true(page_is("b", "disk", 0, 0) && page_is("b", "disk", MiB, 0));
}

static void check_recycling(int flags)
{
    AUTO_FREE char *first = open_bound("a", "booted");
    AUTO_CLOSE int disk = open_device(first, flags);
    assert_true(put(disk, 0, 2 * PAGE, 'A') && holds(disk, MiB, PAGE, 'e'));
    close_fd(&disk);
    close_slot("a");

    AUTO_FREE char *second = open_sized("a", DISK_SIZE);
    assert_string_equal(second, first);
    disk = open_device(second, flags);
    assert_true(holds(disk, 0, 2 * MiB, 0));
    bind_to("a", "booted");
    assert_true(holds(disk, 0, PAGE, 'd') && holds(disk, PAGE, PAGE, 0));
    close_fd(&disk);
    close_slot("a");
}

static void a_recycled_device_shows_nothing_of_its_past(void **state)
{
    check_recycling(BUFFERED);
    check_recycling(O_DIRECT);
}

static void a_slot_of_another_size_gets_another_device(void **state)
{
    AUTO_FREE char *first = open_bound("a", "booted");
    close_slot("a");
    AUTO_FREE char *larger = open_sized("b", 2 * DISK_SIZE);
    AUTO_FREE char *smaller = open_sized("c", MiB);
    AUTO_CLOSE int large = open_device(larger, BUFFERED);
    AUTO_CLOSE int small = open_device(smaller, O_DIRECT);
    assert_int_equal(lseek(large, 0, SEEK_END), 2 * DISK_SIZE);
    assert_int_equal(lseek(small, 0, SEEK_END), MiB);
    assert_true(holds(large, 0, PAGE, 0) && holds(small, 0, MiB, 0));
    bind_to("b", "booted");
    assert_true(holds(large, 0, PAGE, 'd') && holds(large, 2 * DISK_SIZE - PAGE, PAGE, 0));

    AUTO_FREE char *again = open_sized("d", DISK_SIZE);
    assert_string_equal(again, first);
}

static void a_device_that_is_still_open_is_removed_and_not_recycled(void **state)
{
    AUTO_FREE char *first = open_bound("a", "booted");
    AUTO_CLOSE int lingering = open_device(first, O_DIRECT);
    close_slot("a");
    AUTO_FREE char *second = open_bound("b", "booted");
    assert_string_not_equal(second, first);
    assert_false(holds(lingering, 0, PAGE, 'd') || put(lingering, 0, PAGE, 'x'));
    assert_eventually(is_removed(first));
}

static void the_host_neither_scans_a_disk_nor_flushes_it(void **state)
{
    struct error err;
    AUTO_FREE char *device = open_bound("a", "booted");
    AUTO_CLOSE int disk = open_device(device, O_DIRECT);
    /* A partition table with one entry. */
    memset(data, 0, 512);
    memcpy(data + 446, (uint8_t[]){ 0, 0, 0, 0, 0x83, 0, 0, 0, 8, 0, 0, 0, 8, 0, 0, 0 }, 16);
    memcpy(data + 510, (uint8_t[]){ 0x55, 0xaa }, 2);
    assert_int_equal(pwrite_all(disk, data, 512, 0), 0);
    assert_int_equal(ioctl(disk, BLKRRPART), -1);
    AUTO_FREE char *partitions = xasprintf("%sp*", device);
    assert_int_equal(count_matches(partitions), 0);

    AUTO_BUFFER struct buffer mode = { 0 };
    AUTO_FREE char *path = xasprintf("/sys/block/%s/queue/write_cache", basename(device));
    assert_ok(file_read(AT_FDCWD, path, PAGE, &mode, &err));
    assert_string_equal(buffer_text(&mode), "write through\n");
    assert_int_equal(fsync(disk), 0);
}

static void a_direct_writer_hears_of_a_full_disk_and_goes_on(void **state)
{
    struct error err;
    AUTO_FREE char *device = open_bound("a", "booted");
    AUTO_CLOSE int disk = open_device(device, O_DIRECT);
    uint64_t written = 0;
    while (put(disk, written, PAGE, 'A'))
        written += PAGE;
    assert_int_equal(errno, ENOSPC);
    assert_int_equal(ioctl(disk, BLKDISCARD, (uint64_t[]){ 0, 16 * PAGE }), 0);
    assert_ok(capture_page("a", "s", 0, 'x', &err));
    open_slot("b", "s");
    assert_true(page_is("b", "disk", written - PAGE, 'A'));
}

static void no_snapshot_lacks_a_write_that_the_page_cache_took(void **state)
{
    struct error err;
    AUTO_FREE char *device = open_bound("a", "booted");
    AUTO_CLOSE int disk = open_device(device, BUFFERED);
    assert_true(put(disk, 0, MiB, 'A'));
    assert_int_equal(fsync(disk), -1); /* the kernel reports it this once */
    assert_int_equal(ioctl(disk, BLKDISCARD, (uint64_t[]){ 0, MiB / 2 }), 0);
    assert_fails(capture_page("a", "s", 0, 'x', &err), "its disk lost: No space");
    assert_false(has_snapshot("s"));

    close_fd(&disk);
    close_slot("a");
    AUTO_FREE char *recycled = open_bound("b", "booted");
    assert_string_equal(recycled, device);
    disk = open_device(recycled, BUFFERED);
    assert_true(put(disk, 0, PAGE, 'B'));
    assert_ok(capture_page("b", "s", 0, 'x', &err));
}

static struct reader {
    _Alignas(STORE_PAGE_SIZE) uint8_t page[STORE_PAGE_SIZE];
    pthread_t thread;
    int disk;
} readers[UBLK_DEPTH];

static void read_first_page(void *argument)
{
    struct reader *reader = argument;
    memset(reader->page, 0, PAGE);
    pread_all(reader->disk, reader->page, PAGE, 0);
}

/* Fills a device's queue with reads of 'A' that wait in the store until the result is closed. */
static int block_reads(int disk)
{
    struct error err;
    int gate = fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC, O_RDONLY | O_CLOEXEC);
    assert_int_equal(fanotify_mark(gate, FAN_MARK_ADD, FAN_ACCESS_PERM | FAN_EVENT_ON_CHILD,
                                   AT_FDCWD, data_path(LAYERS_FOLDER)),
                     0);
    assert_true(put(disk, 0, PAGE, 'A'));
    for (size_t i = 0; i < UBLK_DEPTH; i++) {
        readers[i].disk = disk;
        assert_ok(thread_start(&readers[i].thread, "reader", read_first_page, &readers[i], &err));
        struct fanotify_event_metadata held;
        assert_true(fd_wait(gate, POLLIN, deadline_in(30 * SECOND)));
        assert_int_equal(read(gate, &held, sizeof(held)), sizeof(held));
        close(held.fd);
    }
    return gate;
}

static void assert_readers_got(uint8_t value)
{
    for (size_t i = 0; i < UBLK_DEPTH; i++) {
        pthread_join(readers[i].thread, NULL);
        assert_true(is_filled(readers[i].page, PAGE, value));
    }
}

static void reads_that_block_hold_up_no_other_device(void **state)
{
    AUTO_FREE char *slow = open_bound("a", "booted");
    AUTO_FREE char *quick = open_bound("b", "booted");
    AUTO_CLOSE int slow_disk = open_device(slow, O_DIRECT);
    AUTO_CLOSE int quick_disk = open_device(quick, O_DIRECT);
    AUTO_CLOSE int gate = block_reads(slow_disk);
    assert_true(put(quick_disk, 0, PAGE, 'B') && holds(quick_disk, 2 * MiB, PAGE, 0));
    clock_sleep(3 * SECOND); /* past the device's time-out, which must fail none of them */
    close_fd(&gate);
    assert_readers_got('A');
}

static void a_store_that_is_killed_with_a_full_queue_leaves_nobody_waiting(void **state)
{
    struct error err;
    AUTO_FREE char *device = open_bound("a", "booted");
    AUTO_CLOSE int disk = open_device(device, O_DIRECT);
    AUTO_CLOSE int gate = block_reads(disk);
    kill_store();
    close_fd(&gate);
    assert_ok(store_restart(store, &err));
    assert_true(is_removed(device));
    assert_readers_got(0);
}

#define MANY (UBLK_SPARE_LIMIT + 6)

static void many_devices_share_threads_and_few_stay(void **state)
{
    AUTO_STRINGS struct strings devices = { 0 };
    AUTO_STRINGS struct strings slots = { 0 };
    for (size_t i = 0; i < MANY; i++) {
        strings_addf(&slots, "slot%zu", i);
        AUTO_FREE char *device = open_bound(slots.items[i], "booted");
        AUTO_CLOSE int disk = open_device(device, O_DIRECT);
        assert_true(put(disk, 0, PAGE, i));
        strings_add(&devices, device);
    }
    for (size_t i = 0; i < MANY; i++)
        assert_true(page_is(slots.items[i], "disk", 0, i));
    AUTO_FREE char *threads = xasprintf("/proc/%d/task/*", store_pid());
    assert_eventually(count_matches(threads) <= 24 + 3 * (size_t)sysconf(_SC_NPROCESSORS_ONLN));

    for (size_t i = 0; i < MANY; i++)
        close_slot(slots.items[i]);
    for (size_t i = 0; i < MANY; i++)
        assert_eventually(is_removed(devices.items[i]) == (i < MANY - UBLK_SPARE_LIMIT));
}

static void the_next_store_removes_the_devices_of_a_killed_one(void **state)
{
    struct error err;
    AUTO_FREE char *used = open_bound("a", "booted");
    AUTO_FREE char *spare = open_bound("b", "booted");
    close_slot("b");
    AUTO_CLOSE int disk = open_device(used, BUFFERED);
    assert_true(put(disk, 0, MiB, 'A'));

    kill_store();
    assert_int_equal(fsync(disk), -1);
    assert_false(is_removed(used) || is_removed(spare));
    assert_ok(store_restart(store, &err));
    assert_true(is_removed(used) && is_removed(spare));

    AUTO_FREE char *fresh = open_bound("a", "booted");
    AUTO_CLOSE int again = open_device(fresh, BUFFERED);
    assert_true(holds(again, 0, PAGE, 'd'));
}

static void shutting_down_leaves_no_device_and_spares_other_stores(void **state)
{
    struct error err;
    struct store *own = store;
    AUTO_FREE char *other_dir = xstrdup(data_path("other"));
    assert_non_null(store = store_attach(other_dir, THIS_PROGRAM, &err));
    choose_ublk();
    AUTO_FREE char *killed = open_sized("a", MiB);
    kill_store();
    store_detach(store);
    store = own;
    AUTO_FREE char *device = open_bound("a", "booted");
    AUTO_CLOSE int disk = open_device(device, O_DIRECT);

    assert_ok(store_shutdown(other_dir, &err));
    assert_true(is_removed(killed));
    assert_true(holds(disk, 0, PAGE, 'd'));
    assert_ok(store_shutdown(data_dir, &err));
    assert_true(is_removed(device));
}

/* Also in the store, which inherits this process's mounts. */
static int start_without_ublk(void **state)
{
    assert_int_equal(mount("bare", "/dev", "tmpfs", 0, NULL), 0);
    assert_int_equal(mknod("/dev/null", S_IFCHR | 0666, makedev(1, 3)), 0);
    assert_int_equal(mknod("/dev/fuse", S_IFCHR | 0666, makedev(10, 229)), 0);
    return live_start(state);
}

static int stop_without_ublk(void **state)
{
    return live_stop(state) ?: umount2("/dev", MNT_DETACH);
}

static void a_host_without_ublk_gets_files_or_the_reason(void **state)
{
    struct error err;
    assert_fails(store_choose_block(store, STORE_BLOCK_UBLK, &err), "ublk_drv");
    assert_ok(store_choose_block(store, STORE_BLOCK_AUTO, &err));
    AUTO_FREE char *file = open_bound("a", "booted");
    AUTO_CLOSE int disk = open_device(file, BUFFERED);
    assert_string_equal(basename(file), "disk");
    assert_true(holds(disk, 0, PAGE, 'd'));
}

static void the_devices_are_left_to_the_lab(void **state)
{
    print_message("this host has no /dev/ublk-control: run `make test-lab`\n");
    skip();
}

#define device_test(test, setup) cmocka_unit_test_setup_teardown(test, setup, live_stop)

int main(int argc, char **argv)
{
    live_main(argc, argv);
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test_setup_teardown(a_host_without_ublk_gets_files_or_the_reason,
                                        start_without_ublk, stop_without_ublk),
    };
    const struct CMUnitTest without[] = { cmocka_unit_test(the_devices_are_left_to_the_lab) };
    const struct CMUnitTest with[] = {
        device_test(a_device_shows_its_slot_at_any_sector, start),
        device_test(what_an_unbound_slot_showed_does_not_stay_cached, start),
        device_test(a_capture_holds_what_was_still_in_the_page_cache, start),
        device_test(discards_and_zeros_take_no_space, start_on_a_small_disk),
        device_test(a_recycled_device_shows_nothing_of_its_past, start),
        device_test(a_slot_of_another_size_gets_another_device, start),
        device_test(a_device_that_is_still_open_is_removed_and_not_recycled, start),
        device_test(the_host_neither_scans_a_disk_nor_flushes_it, start),
        device_test(a_direct_writer_hears_of_a_full_disk_and_goes_on, start_on_a_small_disk),
        device_test(no_snapshot_lacks_a_write_that_the_page_cache_took, start_on_a_small_disk),
        device_test(reads_that_block_hold_up_no_other_device, start),
        device_test(a_store_that_is_killed_with_a_full_queue_leaves_nobody_waiting, start),
        device_test(many_devices_share_threads_and_few_stay, start),
        device_test(the_next_store_removes_the_devices_of_a_killed_one, start),
        device_test(shutting_down_leaves_no_device_and_spares_other_stores, start),
    };
    int failures = cmocka_run_group_tests(anywhere, NULL, NULL);
    return failures + (access("/dev/ublk-control", F_OK) == 0
                           ? cmocka_run_group_tests(with, NULL, NULL)
                           : cmocka_run_group_tests(without, NULL, NULL));
}
