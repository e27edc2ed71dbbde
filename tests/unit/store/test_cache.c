/* The cache, behind an origin whose block n is filled with n + 1. */
#include <stdatomic.h>
#include <unistd.h>

#include "live.h"

#include "base/thread.h"
#include "store/cache_file.h"

#define BLOCKS 200

static struct cache *cache;
static struct cache_file *file;
static atomic_uint fetches[BLOCKS];
static atomic_bool origin_is_down;

static int fetch(void *context, uint64_t offset, size_t len, void *out, struct error *err)
{
    if (origin_is_down)
        return error_set(err, ERROR_DISCONNECTED, "it is down");
    clock_sleep(MILLISECOND);
    for (size_t at = 0; at < len; at += CACHE_BLOCK) {
        size_t block = (offset + at) / CACHE_BLOCK;
        memset((uint8_t *)out + at, (int)block + 1, MIN(CACHE_BLOCK, len - at));
        fetches[block]++;
    }
    return 0;
}

static struct digest name_block(void *context, uint64_t block)
{
    return (struct digest){ { block } };
}

static void open_cache(void)
{
    struct error err;
    assert_non_null(cache = cache_open(data_path("cache"), &err));
    file = cache_file_open(
        cache, &(struct cache_origin){ NULL, BLOCKS * CACHE_BLOCK - 1, fetch, name_block });
}

static void close_cache(void)
{
    cache_file_close(file);
    cache_files_finish();
    cache_close(cache);
}

static int set_up(void **state)
{
    for (size_t i = 0; i < BLOCKS; i++)
        fetches[i] = 0;
    origin_is_down = false;
    make_data_dir(state);
    open_cache();
    return 0;
}

static int tear_down(void **state)
{
    close_cache();
    return remove_data_dir(state);
}

static int read_page_of(void *context, size_t block, struct error *err)
{
    uint8_t page[PAGE];
    if (cache_file_read(file, block * CACHE_BLOCK, PAGE, page, err) < 0)
        return -1;
    return is_filled(page, PAGE, block + 1) ? 0 : error_set(err, ERROR_INTERNAL, "wrong bytes");
}

static int read_block_7(void *context, size_t index, struct error *err)
{
    return read_page_of(NULL, 7, err);
}

static void many_readers_cause_one_fetch(void **state)
{
    struct error err;
    assert_ok(thread_try_each(32, 32, read_block_7, NULL, &err));
    assert_int_equal(fetches[7], 1);
}

static void a_read_spans_blocks_up_to_the_end(void **state)
{
    struct error err;
    uint8_t bytes[2];
    assert_ok(cache_file_read(file, CACHE_BLOCK - 1, 2, bytes, &err));
    assert_memory_equal(bytes, "\1\2", 2);
    assert_ok(cache_file_read(file, BLOCKS * CACHE_BLOCK - 3, 2, bytes, &err));
    assert_true(is_filled(bytes, 2, BLOCKS));
    assert_fails(cache_file_read(file, BLOCKS * CACHE_BLOCK - 2, 2, bytes, &err), "cut short");
}

static void hot_blocks_outlast_a_pass_over_cold_ones(void **state)
{
    struct error err;
    cache_set_limit(cache, 20 * CACHE_BLOCK);
    assert_ok(read_page_of(NULL, 0, &err));
    assert_ok(read_page_of(NULL, 0, &err));
    for (size_t block = BLOCKS - 1; block > 0; block--) {
        assert_ok(read_page_of(NULL, block, &err));
        assert_true(cache_used(cache) <= cache_limit(cache));
    }
    origin_is_down = true;
    assert_ok(read_page_of(NULL, 0, &err));
    assert_ok(read_page_of(NULL, 1, &err));
    assert_fails(read_page_of(NULL, BLOCKS - 1, &err), "it is down");
    assert_int_equal(count_files(data_path("cache/%02x", BLOCKS - 1)), 0);
}

static void only_a_sequential_reader_is_read_ahead_of(void **state)
{
    struct error err;
    assert_ok(read_page_of(NULL, 100, &err));
    assert_ok(read_page_of(NULL, 150, &err));
    for (size_t block = 0; block < 4; block++)
        assert_ok(read_page_of(NULL, block, &err));
    cache_files_finish();
    assert_int_equal(fetches[5], 1);
    assert_int_equal(fetches[20] + fetches[101] + fetches[151], 0);
}

static void it_survives_a_restart_less_what_was_torn(void **state)
{
    struct error err;
    for (size_t block = 0x10; block <= 0x30; block += 0x10)
        assert_ok(read_page_of(NULL, block, &err));
    close_cache();
    flip_byte(only_file("cache/20", ""), 9);
    assert_int_equal(truncate(only_file("cache/30", ""), 0), 0);
    open_cache();
    for (size_t block = 0x10; block <= 0x30; block += 0x10) {
        assert_ok(read_page_of(NULL, block, &err));
        assert_int_equal(fetches[block], block == 0x10 ? 1 : 2);
    }
}

static void what_is_forgotten_is_fetched_again(void **state)
{
    struct error err;
    for (int round = 0; round < 2; round++) {
        assert_ok(read_page_of(NULL, 7, &err));
        assert_ok(read_page_of(NULL, 70, &err));
        cache_file_forget(file, 7 * CACHE_BLOCK + 9, 1);
    }
    assert_int_equal(fetches[7], 2);
    assert_int_equal(fetches[70], 1);
}

#define cache_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cache_test(many_readers_cause_one_fetch),
        cache_test(a_read_spans_blocks_up_to_the_end),
        cache_test(hot_blocks_outlast_a_pass_over_cold_ones),
        cache_test(only_a_sequential_reader_is_read_ahead_of),
        cache_test(what_is_forgotten_is_fetched_again),
        cache_test(it_survives_a_restart_less_what_was_torn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
