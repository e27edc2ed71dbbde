/*
 * The data folders under tests/data were written by releases, and every later one must read them.
 * `test_data_folder DIR` writes another, with the same contents in today's formats.
 */
#include "fixture.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "catalog/catalog.h"
#include "sandbox/snapshot.h"
#include "sandbox/spool.h"
#include "store/pack.h"
#include "store/slot.h"

#define TEMPLATE_ID "tfixturetemplate0000"
#define SNAPSHOT_ID "sfixturesnapshot0000"
#define PAUSED "afixturepaused000000"
#define DISK_ONLY "bfixturediskonly0000"
#define ENDED "cfixtureended0000000"
#define MADE_AT (1790000000 * SECOND)

static const struct shape shape = { 1, 128 * MiB, GiB };

/* Each is a capture of the one before. A letter fills a block, '0' zeroes it and '.' leaves it. */
static const struct step {
    const char *snapshot, *author;
    const char *writes[ROLE_TOOLS], *reads[ROLE_TOOLS];
} steps[] = {
    { "thetemplate", NULL, { "mn..", "de.f" }, { "mn00", "de0f" } },
    { "thesnapshot", PAUSED, { ".o..", "0..." }, { "mo00", "0e0f" } },
    { "thepause", PAUSED, { "0.p.", "..g." }, { "0op0", "0egf" } },
    { "thedisk", DISK_ONLY, { NULL, ".h.." }, { NULL, "0hgf" } },
};

static uint8_t value_of(char letter)
{
    return letter == '0' ? 0 : letter;
}

static struct layer *write_memory(struct layers *layers, const char *letters)
{
    struct error err;
    uint8_t memory[4 * PAGE];
    AUTO_BUFFER struct buffer ranges = { 0 };
    for (size_t i = 0; letters[i]; i++) {
        memset(memory + i * PAGE, value_of(letters[i]), PAGE);
        if (letters[i] != '.')
            ranges_add(&ranges, i * PAGE, PAGE);
    }
    struct layer *layer = layer_reserve(layers);
    AUTO_CLOSE int fd = layer_create_file(layers->dir, layer_id(layer), &err);
    struct memory_changes changes =
        changes_of(memory, ranges_items(&ranges), ranges_count(&ranges));
    assert_ok(pack_changes(fd, &changes, shape.memory, &err));
    return layer;
}

static void write_step(struct roots *snapshots, struct slot *slot, const struct step *step)
{
    struct error err;
    for (size_t i = 0; step->writes[ROLE_DISK][i]; i++) {
        char letter = step->writes[ROLE_DISK][i];
        uint8_t block[PAGE];
        memset(block, letter, PAGE);
        if (letter != '.')
            assert_ok(slot_write(slot, i * PAGE, PAGE, value_of(letter) ? block : NULL, &err));
    }
    const char *memory = step->writes[ROLE_MEMORY];
    struct layer *changes = memory ? write_memory(roots_layers(snapshots), memory) : NULL;
    AUTO_JSON json_t *needs = memory ? json_pack("{ss}", "runtime", "fixture") : NULL;
    struct snapshot_parts parts = { .author = step->author };
    snapshot_describe_machine(&parts.machine, &shape, needs);
    buffer_append_text(&parts.devices, memory ? step->snapshot : "");
    assert_ok(slot_capture(slot, step->snapshot, memory ? shape.memory : 0, changes, BASIS_CAPTURE,
                           &parts, &err));
    snapshot_parts_free(&parts);
    layer_release(changes);
    AUTO_ROOT struct root *snapshot = root_get(snapshots, step->snapshot, &err);
    assert_ok(root_flush(snapshot, &err));
}

static void write_store(void)
{
    struct error err;
    struct roots *snapshots = roots_open(data_dir, &err);
    assert_non_null(snapshots);
    struct chain empty[ROLE_COUNT] = { [ROLE_DISK] = { shape.disk } };
    assert_ok(root_create(snapshots, "empty", empty, NULL, &(struct snapshot_parts){ 0 }, &err));
    struct slots *slots = slots_new(snapshots);
    assert_ok(slot_open(slots, "slot", shape.disk, &err));
    struct slot *slot = slot_get(slots, "slot", &err);
    assert_ok(slot_bind(slot, "empty", false, &err));
    for (size_t i = 0; i < ARRAY_LEN(steps); i++)
        write_step(snapshots, slot, &steps[i]);
    assert_ok(root_delete(snapshots, "empty", &err));
    slot_release(&slot);
    slots_free(slots);
    roots_close(snapshots);
}

static void write_sandbox(struct catalog *catalog, const char *id, const char *snapshot)
{
    struct error err;
    AUTO_RECORD struct sandbox_record record = {
        .template_id = TEMPLATE_ID,
        .tenant = DEFAULT_TENANT,
        .alias = "fixture",
        .token = "not-a-secret",
        .runtime = "qemu",
        .shape = shape,
        .options = { json_pack("{ss}", "owner", "Zoë"), json_pack("{ss}", "MODE", "test") },
        .paused = *snapshot,
        .paused_at = MADE_AT + SECOND,
        .residency = *snapshot ? RESIDENCY_STORED : RESIDENCY_ENDED,
        .end_reason = *snapshot ? END_NONE : END_TIMEOUT,
        .started_at = MADE_AT,
        .end_at = MADE_AT + 300 * SECOND,
        .timeout = 300 * SECOND,
        .disk_only = text_equal(id, DISK_ONLY),
    };
    TEXT_COPY(record.id, id);
    TEXT_COPY(record.snapshot, snapshot);
    TEXT_COPY(record.flushed, snapshot);
    assert_ok(catalog_put_sandbox(catalog, &record, &err));
}

static void write_catalog(void)
{
    struct error err;
    struct catalog *catalog = catalog_open(data_dir, &err);
    assert_non_null(catalog);
    write_sandbox(catalog, PAUSED, "thepause");
    write_sandbox(catalog, DISK_ONLY, "thedisk");
    write_sandbox(catalog, ENDED, "");
    struct template_record template = { .id = TEMPLATE_ID,
                                        .tenant = DEFAULT_TENANT,
                                        .name = "fixture",
                                        .tag = "v1",
                                        .snapshot = "thetemplate",
                                        .created_at = MADE_AT };
    struct template_record snapshot = { .id = SNAPSHOT_ID,
                                        .tenant = DEFAULT_TENANT,
                                        .tag = "default",
                                        .snapshot = "thesnapshot",
                                        .sandbox_id = PAUSED,
                                        .created_at = MADE_AT };
    assert_ok(catalog_put_template(catalog, &template, &err));
    assert_ok(catalog_put_template(catalog, &snapshot, &err));
    catalog_close(catalog);
    assert_int_equal(unlink(data_path("catalog.reserve")), 0);
}

static void write_output(void)
{
    struct error err;
    struct spool spool = { 0 };
    struct spool_header header = { .stream_id = 7, .status = { .pid = 42, .tag = "greeting" } };
    assert_ok(spool_create(&spool, data_path("sandboxes/" PAUSED), &header, &err));
    struct spool_batch batch = { .header = spool.header };
    spool_batch_add(&batch, LANE_STDOUT, (const uint8_t *)"hello\n", 6);
    spool_batch_add(&batch, LANE_STDERR, (const uint8_t *)"oops\n", 5);
    batch.header.status.state = COMMAND_EXITED;
    batch.header.status.result = 3;
    assert_ok(spool_append(&spool, &batch, &err));
    buffer_free(&batch.records);
    spool_free(&spool);
}

static void write_folder(void)
{
    write_store();
    write_catalog();
    write_output();
}

static void assert_step(struct roots *snapshots, const struct step *step)
{
    struct error err;
    AUTO_ROOT struct root *snapshot = root_get(snapshots, step->snapshot, &err);
    assert_non_null(snapshot);
    for (enum role role = 0; role < ROLE_TOOLS; role++) {
        const char *letters = step->reads[role];
        const struct chain *chain = root_chain(snapshot, role);
        assert_int_equal(chain->size, !letters ? 0 : role == ROLE_DISK ? shape.disk : shape.memory);
        AUTO_STACK struct stack *stack = stack_build(chain, &err);
        assert_non_null(stack);
        for (size_t i = 0; letters && letters[i]; i++) {
            uint8_t block[PAGE];
            assert_ok(stack_read(stack, i, 1, block, &err));
            assert_true(is_filled(block, PAGE, value_of(letters[i])));
        }
    }
    struct snapshot_parts parts = { 0 };
    assert_ok(root_read_parts(snapshot, &parts, &err));
    assert_string_equal(buffer_text(&parts.devices),
                        step->reads[ROLE_MEMORY] ? step->snapshot : "");
    assert_string_equal(root_authorship(snapshot)->author, step->author ?: "");
    snapshot_parts_free(&parts);
}

static void describe_sandbox(void *lines, const struct sandbox_record *record)
{
    assert_true(record->paused && shape_equal(&record->shape, &shape));
    assert_int_equal(sandbox_record_durability(record), DURABILITY_FLUSHED);
    strings_addf(lines, "%s %s %s %s %s", record->id, record->snapshot, record->token,
                 json_get_text(record->options.metadata, "owner", ""),
                 json_get_text(record->options.env, "MODE", ""));
}

static void describe_template(void *lines, const struct template_record *record)
{
    assert_int_equal(record->created_at, MADE_AT);
    strings_addf(lines, "%s %s:%s %s %s", record->id, record->name, record->tag, record->snapshot,
                 record->sandbox_id);
}

static void assert_catalog(void)
{
    struct error err;
    struct catalog *catalog = catalog_open(data_dir, &err);
    assert_non_null(catalog);
    AUTO_STRINGS struct strings lines = { 0 };
    assert_ok(catalog_each_live_sandbox(catalog, describe_sandbox, &lines, &err));
    assert_ok(catalog_each_template(catalog, describe_template, &lines, &err));
    assert_int_equal(lines.count, 4);
    assert_true(strings_contain(&lines, PAUSED " thepause not-a-secret Zoë test"));
    assert_true(strings_contain(&lines, DISK_ONLY " thedisk not-a-secret Zoë test"));
    assert_true(strings_contain(&lines, TEMPLATE_ID " fixture:v1 thetemplate "));
    assert_true(strings_contain(&lines, SNAPSHOT_ID " :default thesnapshot " PAUSED));
    AUTO_RECORD struct sandbox_record ended = { 0 };
    assert_ok(catalog_get_sandbox(catalog, ENDED, &ended, &err));
    assert_int_equal(ended.end_reason, END_TIMEOUT);
    catalog_close(catalog);
}

static void assert_output(void)
{
    struct error err;
    struct spool spool = { 0 };
    assert_ok(spool_load(&spool, data_path("sandboxes/" PAUSED), "7.spool", &err));
    assert_string_equal(spool.header.status.tag, "greeting");
    assert_int_equal(spool.header.status.result, 3);
    AUTO_BUFFER struct buffer text = { 0 };
    for (enum output_lane lane = 0; lane < LANE_COUNT; lane++)
        assert_ok(spool_copy_lane(&spool, lane, &(uint64_t){ 0 }, KiB, &text, &err));
    assert_string_equal(buffer_text(&text), "hello\noops\n");
    spool_free(&spool);
}

static void assert_folder(void)
{
    struct error err;
    struct roots *snapshots = roots_open(data_dir, &err);
    assert_non_null(snapshots);
    for (size_t i = 0; i < ARRAY_LEN(steps); i++)
        assert_step(snapshots, &steps[i]);
    roots_close(snapshots);
    assert_catalog();
    assert_output();
}

static void what_this_version_writes_is_read(void **state)
{
    write_folder();
    assert_folder();
}

static void what_each_release_wrote_is_read(void **state)
{
    struct error err;
    const char *kept = getenv("RAMET_TEST_DATA") ?: "tests/data";
    AUTO_STRINGS struct strings releases = { 0 };
    assert_ok(list_folder(AT_FDCWD, kept, &releases, &err));
    assert_true(releases.count > 0);
    for (size_t i = 0; i < releases.count; i++) {
        AUTO_FREE char *folder = xasprintf("%s/%s", kept, releases.items[i]);
        assert_ok(remove_tree(data_dir, &err));
        pid_t copier = fork();
        if (copier == 0)
            _exit(execlp("cp", "cp", "--recursive", folder, data_dir, NULL));
        int status;
        assert_true(waitpid(copier, &status, 0) == copier && status == 0);
        assert_folder();
    }
}

int main(int argc, char **argv)
{
    if (argc == 2) {
        data_dir = argv[1];
        if (access(data_dir, F_OK) == 0) {
            fprintf(stderr, "%s exists, and a release's folder is never written again\n", data_dir);
            return 1;
        }
        write_folder();
        return 0;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(what_this_version_writes_is_read, make_data_dir,
                                        remove_data_dir),
        cmocka_unit_test_setup_teardown(what_each_release_wrote_is_read, make_data_dir,
                                        remove_data_dir),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
