/* gVisor's releases, and its checkpoints on their way through a snapshot. */
#include "unit.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "runtime/gvisor.h"
#include "runtime/gvisor_image.h"
#include "runtime/gvisor_setup.h"
#include "wire/keeper.h"

#define FILES KEEPER_FILES "/"

struct bench {
    char path[32];
    int folder;
    struct buffer list, memory;
};

static int set_up(void **state)
{
    struct error err;
    struct bench *bench = *state = xcalloc(1, sizeof(*bench));
    TEXT_COPY(bench->path, "/var/tmp/ramet-unit.XXXXXX");
    bench->folder = open_folder(mkdtemp(bench->path), 0700, &err);
    return gvisor_image_clear(bench->folder, &err);
}

static int tear_down(void **state)
{
    AUTO_FREE struct bench *bench = *state;
    close_fd(&bench->folder);
    buffer_free(&bench->list);
    buffer_free(&bench->memory);
    return remove_tree(bench->path, &(struct error){ 0 });
}

static void put(const struct bench *bench, const char *name, const void *data, size_t len)
{
    struct error err;
    assert_ok(file_replace(bench->folder, name, data, len, false, &err));
}

/* A page at a time, into memory that is not zeroed, as the store's packer may. */
static int keep(void *context, const struct buffer *devices, const struct memory_changes *changes,
                struct error *err)
{
    struct bench *bench = context;
    buffer_append(&bench->list, devices->data, devices->len);
    for (uint64_t at = 0; at < changes->whole; at += STORE_PAGE_SIZE) {
        uint8_t page[STORE_PAGE_SIZE];
        memset(page, '?', sizeof(page));
        struct memory_range range = { at, sizeof(page) };
        if (changes->read(changes->context, &range, 1, page, err) < 0)
            return -1;
        buffer_append(&bench->memory, page, sizeof(page));
    }
    return 0;
}

static void a_checkpoint_comes_back_as_it_was(void **state)
{
    struct bench *bench = *state;
    struct error err;
    AUTO_BUFFER struct buffer kernel = { 0 };
    for (int i = 0; i < 2000; i++)
        buffer_printf(&kernel, "%d,", i);
    put(bench, FILES "checkpoint.img", kernel.data, kernel.len);
    put(bench, FILES "empty.img", "", 0);
    put(bench, FILES "pages.img", "pages", 5);
    assert_ok(gvisor_image_pack(bench->folder, keep, bench, &err));
    assert_int_equal(bench->memory.len, 4 * STORE_PAGE_SIZE);
    assert_string_equal(buffer_text(&bench->memory), "pages");
    assert_null(memchr(bench->memory.data, '?', bench->memory.len));

    put(bench, "ram", bench->memory.data, bench->memory.len);
    assert_ok(gvisor_image_clear(bench->folder, &err));
    assert_ok(gvisor_image_unpack(bench->folder, bench->path, &bench->list, &err));
    assert_true(file_holds(bench->folder, FILES "checkpoint.img", &kernel));
    assert_int_equal(faccessat(bench->folder, FILES "empty.img", F_OK, 0), 0);
}

static void only_plain_files_are_packed(void **state)
{
    struct bench *bench = *state;
    struct error err;
    put(bench, FILES "pages.img", "pages", 5);
    assert_int_equal(symlinkat("pages.img", bench->folder, FILES "link"), 0);
    assert_fails(gvisor_image_pack(bench->folder, keep, bench, &err), "open a file");

    assert_ok(gvisor_image_clear(bench->folder, &err));
    AUTO_CLOSE int sparse = openat(bench->folder, FILES "pages.img", O_WRONLY | O_CREAT, 0600);
    assert_int_equal(ftruncate(sparse, GiB), 0);
    assert_fails(gvisor_image_pack(bench->folder, keep, bench, &err), "unknown kind");
}

static void a_list_that_does_not_fit_is_refused(void **state)
{
#define LIST(file) "{\"format\":\"ramet-gvisor-1\",\"files\":[[\"pages.img\",0]," file "]}"
    static const char *const cases[][2] = {
        { "", "list of files" },
        { "{\"format\":\"ramet-gvisor-2\"}", "list of files" },
        { LIST("[\"../out\",1]"), "list of files" },
        { LIST("[\"less\",-1]"), "list of files" },
        { LIST("[\"more\",6]"), "read the checkpoint's more" },
    };
    struct bench *bench = *state;
    struct error err;
    put(bench, "ram", "pages", 5);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        buffer_clear(&bench->list);
        buffer_append_text(&bench->list, cases[i][0]);
        assert_ok(gvisor_image_clear(bench->folder, &err));
        assert_fails(gvisor_image_unpack(bench->folder, bench->path, &bench->list, &err),
                     cases[i][1]);
    }
}

static bool allows_setuid(const char *answer)
{
    struct error err;
    int release = gvisor_read_release("runsc", answer, &err);
    assert_ok(release);
    AUTO_STRINGS struct strings flags = { 0 };
    gvisor_add_flags(&flags, release);
    return strings_contain(&flags, "--allow-suid");
}

static void the_flags_follow_the_release(void **state)
{
    struct error err;
    assert_false(allows_setuid("runsc version 0.0~20240729.0\nspec: 1.0.2-dev"));
    assert_true(allows_setuid("runsc version release-20260817.0\nspec: 1.2.1"));
    assert_fails(gvisor_read_release("runsc", "runsc version 0.0~20221219.0", &err), "20240729");
    assert_fails(gvisor_read_release("runsc", "runsc version VERSION_MISSING", &err), "no release");
    assert_fails(gvisor_read_release("runsc", "", &err), "no release");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_checkpoint_comes_back_as_it_was, set_up, tear_down),
        cmocka_unit_test_setup_teardown(only_plain_files_are_packed, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_list_that_does_not_fit_is_refused, set_up, tear_down),
        cmocka_unit_test(the_flags_follow_the_release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
