#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#include "sandbox/spool.h"
#include "scratch.h"

#define NAME "7.spool"

struct rig {
    char *folder;
    struct spool spool;
};

static int set_up(void **state)
{
    struct rig *rig = *state = xcalloc(1, sizeof(*rig));
    rig->folder = scratch_create();
    struct error err;
    return spool_create(&rig->spool, rig->folder, &(struct spool_header){ .stream_id = 7 }, &err);
}

static int tear_down(void **state)
{
    struct rig *rig = *state;
    spool_free(&rig->spool);
    scratch_remove(rig->folder);
    free(rig);
    return 0;
}

static int add(struct spool *spool, enum output_lane lane, size_t len, struct error *err)
{
    AUTO_BUFFER struct buffer data = { 0 };
    append_pattern(&data, spool->header.status.written[lane], len);
    struct spool_batch batch = { .header = spool->header };
    spool_batch_add(&batch, lane, data.data, data.len);
    int result = spool_append(spool, &batch, err);
    buffer_free(&batch.records);
    return result;
}

static void fill(struct spool *spool, uint64_t size)
{
    struct error err;
    for (uint64_t done = 0; done < size; done += SPOOL_BLOCK)
        assert_ok(add(spool, LANE_STDOUT, SPOOL_BLOCK, &err));
}

static void reload(struct rig *rig)
{
    struct error err;
    spool_free(&rig->spool);
    assert_ok(spool_load(&rig->spool, rig->folder, NAME, &err));
}

/* Checks all that is kept of a lane, and returns the offset at which that starts. */
static uint64_t check_lane(const struct spool *spool, enum output_lane lane)
{
    struct error err;
    AUTO_BUFFER struct buffer data = { 0 };
    uint64_t offset = 0;
    assert_ok(spool_copy_lane(spool, lane, &offset, SIZE_MAX, &data, &err));
    assert_pattern(&data, offset);
    assert_int_equal(offset + data.len, spool->header.status.written[lane]);
    return offset;
}

static uint64_t disk_use(const struct spool *spool)
{
    struct stat status;
    assert_int_equal(stat(spool->path, &status), 0);
    return (uint64_t)status.st_blocks * 512;
}

static void an_image_of_version_1_is_taken_up(void **state)
{
    struct rig *rig = *state;
    struct error err;
    AUTO_BUFFER struct buffer new = { 0 }, old = { 0 };
    assert_ok(add(&rig->spool, LANE_STDOUT, 100, &err));
    assert_ok(spool_export(&rig->spool, SPOOL_CAPACITY, &new, &err));
    struct spool_header header;
    memcpy(&header, new.data, sizeof(header));
    header.version = 1;
    header.checksum = 0;
    header.checksum = crc32_z(0, (const uint8_t *)&header, 616);
    buffer_append(&old, &header, 616);
    buffer_append(&old, new.data + sizeof(header), new.len - sizeof(header));

    spool_free(&rig->spool);
    assert_int_equal(spool_import(&rig->spool, rig->folder, old.data, old.len, &err), old.len);
    assert_int_equal(check_lane(&rig->spool, LANE_STDOUT), 0);
    assert_ok(file_replace(AT_FDCWD, rig->spool.path, &header, 616, false, &err));
    reload(rig);
    assert_int_equal(rig->spool.header.status.written[LANE_STDOUT], 100);
}

static void any_slice_is_right_over_several_laps(void **state)
{
    struct rig *rig = *state;
    struct spool *spool = &rig->spool;
    struct error err;
    unsigned seed = 1;
    while (spool->header.end < 3 * SPOOL_CAPACITY) {
        /* Many records end just short of a block, where padding starts. */
        size_t to_edge = SPOOL_BLOCK - spool->header.end % SPOOL_BLOCK;
        size_t gap = rand_r(&seed) % 60;
        size_t sizes[] = { 1 + rand_r(&seed) % 100, 1 + rand_r(&seed) % (3 * SPOOL_BLOCK),
                           to_edge - MIN(to_edge - 1, gap) };
        enum output_lane lane = rand_r(&seed) % LANE_COUNT;
        assert_ok(add(spool, lane, sizes[rand_r(&seed) % ARRAY_LEN(sizes)], &err));
        reload(rig);

        uint64_t written = spool->header.status.written[lane];
        uint64_t wanted = written - rand_r(&seed) % MIN(written, MiB);
        uint64_t offset = wanted;
        AUTO_BUFFER struct buffer data = { 0 };
        assert_ok(spool_copy_lane(spool, lane, &offset, 5000, &data, &err));
        assert_int_equal(offset, wanted);
        assert_int_equal(data.len, MIN(5000, written - wanted));
        assert_pattern(&data, wanted);
    }
    assert_true(check_lane(spool, LANE_STDOUT) > 0 && check_lane(spool, LANE_STDERR) > 0);
    assert_in_range(spool_size(spool), SPOOL_CAPACITY - SPOOL_BLOCK, SPOOL_CAPACITY);
    assert_true(disk_use(spool) <= SPOOL_CAPACITY + SPOOL_BLOCK);
}

static void trimming_frees_the_disk(void **state)
{
    struct rig *rig = *state;
    struct error err;
    fill(&rig->spool, SPOOL_CAPACITY + MiB);
    assert_ok(spool_trim(&rig->spool, rig->spool.header.end - MiB, &err));
    reload(rig);
    assert_in_range(spool_size(&rig->spool), MiB, MiB + SPOOL_BLOCK);
    assert_true(disk_use(&rig->spool) < MiB + 3 * SPOOL_BLOCK);
    check_lane(&rig->spool, LANE_STDOUT);
}

static void a_write_that_fails_half_done_counts_for_nothing(void **state)
{
    struct rig *rig = *state;
    struct error err;
    fill(&rig->spool, MiB);
    limit_file_size(MiB + 20 * KiB);
    int result = add(&rig->spool, LANE_STDOUT, 50 * KiB, &err);
    limit_file_size(RLIM_INFINITY);
    assert_fails(result, "File too large");

    reload(rig);
    assert_int_equal(rig->spool.header.status.written[LANE_STDOUT], MiB);
    assert_ok(add(&rig->spool, LANE_STDOUT, 10, &err));
    assert_int_equal(check_lane(&rig->spool, LANE_STDOUT), 0);
}

static void an_image_holds_the_newest_undelivered_output(void **state)
{
    struct rig *rig = *state;
    struct error err;
    assert_ok(add(&rig->spool, LANE_STDOUT, 100, &err));
    rig->spool.header.delivered = rig->spool.header.end;
    fill(&rig->spool, MiB);

    const struct {
        uint64_t limit, first_low, first_high;
    } cases[] = {
        { SPOOL_CAPACITY, 100, 100 },
        { MiB / 2, MiB / 2, MiB / 2 + SPOOL_BLOCK },
        { 0, MiB + 100, MiB + 100 },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_BUFFER struct buffer image = { 0 };
        assert_ok(spool_export(&rig->spool, cases[i].limit, &image, &err));
        AUTO_FREE char *folder = xasprintf("%s/%zu", rig->folder, i);
        struct spool copy = { 0 };
        assert_fails(spool_import(&copy, folder, image.data, image.len / 2, &err), "output");
        assert_int_equal(spool_import(&copy, folder, image.data, image.len, &err), image.len);
        assert_ok(add(&copy, LANE_STDOUT, 10, &err));
        assert_in_range(check_lane(&copy, LANE_STDOUT), cases[i].first_low, cases[i].first_high);
        spool_free(&copy);
    }
}

static void overwrite(const struct spool *spool, uint64_t offset)
{
    AUTO_CLOSE int fd = open(spool->path, O_WRONLY | O_CLOEXEC);
    assert_int_equal(pwrite_all(fd, "\xff\xff", 2, offset), 0);
}

static void damage_is_reported(void **state)
{
    struct rig *rig = *state;
    struct error err;
    AUTO_BUFFER struct buffer records = { 0 };
    fill(&rig->spool, SPOOL_BLOCK);
    overwrite(&rig->spool, 5 * KiB);
    assert_fails(spool_read(&rig->spool, 0, &records, &err), "damaged");

    const struct {
        uint64_t offset;
        const char *message;
    } cases[] = {
        { offsetof(struct spool_header, delivered), "damaged" },
        { offsetof(struct spool_header, version), "unknown version" },
        { offsetof(struct spool_header, magic), "not a command's output" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        overwrite(&rig->spool, cases[i].offset);
        spool_free(&rig->spool);
        assert_fails(spool_load(&rig->spool, rig->folder, NAME, &err), cases[i].message);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_image_of_version_1_is_taken_up),
        TEST(any_slice_is_right_over_several_laps),
        TEST(trimming_frees_the_disk),
        TEST(a_write_that_fails_half_done_counts_for_nothing),
        TEST(an_image_holds_the_newest_undelivered_output),
        TEST(damage_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
