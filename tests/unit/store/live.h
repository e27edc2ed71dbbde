/*
 * A real store, with real FUSE, for one test at a time. It starts with two snapshots:
 *
 *   image   a disk whose first page is 'd' and whose page at 1 MiB is 'e'; tools that start with
 * 't' booted  the same, and memory whose page n is filled with n + 1, for the first 16
 */
#pragma once

#include "fixture.h"

#include "base/clock.h"

#define DISK_SIZE (10 * GiB)
#define MEMORY_SIZE (4 * MiB)
#define FIRST_LAYERS 3

#define THIS_PROGRAM "/proc/self/exe"

extern struct store *store;
extern const struct snapshot_parts no_parts;

/* Call it first in main(). It becomes the store, or exits with a skip, when it has to. */
void live_main(int argc, char **argv);

int live_start(void **state);
int live_start_on_a_small_disk(void **state);

/* Also checks that the store ends cleanly and leaves no mount. */
int live_stop(void **state);

#define live_test(test) cmocka_unit_test_setup_teardown(test, live_start, live_stop)

/* With snapshot NULL the slot stays unbound. */
void open_slot(const char *slot, const char *snapshot);

/* open() of one of a slot's files. */
int open_file(const char *slot, const char *file, int flags);

void write_page(const char *slot, uint64_t offset, uint8_t value);
bool page_is(const char *slot, const char *file, uint64_t offset, uint8_t value);

/* Captures the slot with one page of memory changed. */
int capture_page(const char *slot, const char *snapshot, size_t page, uint8_t value,
                 struct error *err);

bool has_snapshot(const char *name);
pid_t store_pid(void);
void kill_store(void);
bool store_is_mounted(void);

/* For what the store does after a caller has gone. */
#define assert_eventually(condition)                                   \
    for (int64_t deadline = deadline_in(30 * SECOND); !(condition);) { \
        assert_true(clock_now() < deadline);                           \
        clock_sleep(MILLISECOND);                                      \
    }
