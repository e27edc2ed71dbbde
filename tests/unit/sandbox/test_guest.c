/* Commands' output and files, through a real channel, against an agent that plays scripts. */
#include <glob.h>
#include <unistd.h>

#include "puppet.h"
#include "sandbox/commands.h"
#include "sandbox/files.h"
#include "sandbox/ports.h"
#include "scratch.h"

#define PATIENCE deadline_in(60 * SECOND)
#define CHUNK 50000

#define await(condition)                                                     \
    for (int64_t give_up = PATIENCE; !(condition); clock_sleep(MILLISECOND)) \
    assert_true(clock_now() < give_up)

struct rig {
    char *scratch;
    char *folder;
    struct puppet puppet;
    struct visit visit;
    struct script scripts[16];
    size_t script_count;
};

static struct outputs *outputs_of(struct rig *rig)
{
    return guest_outputs(rig->visit.guest);
}

static void open_guest(struct rig *rig, const struct buffer *saved)
{
    struct error err;
    rig->visit.guest = guest_open(rig->folder, saved, &err);
    assert_non_null(rig->visit.guest);
    puppet_connect(&rig->puppet, rig->visit.guest);
}

static int set_up(void **state)
{
    struct rig *rig = *state = xcalloc(1, sizeof(*rig));
    rig->scratch = scratch_create();
    rig->folder = xasprintf("%s/guest", rig->scratch);
    rig->visit.client_fd = -1;
    open_guest(rig, NULL);
    return 0;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;
    puppet_disconnect(&rig->puppet, rig->visit.guest);
    guest_release(rig->visit.guest);
    puppet_free(&rig->puppet);
    for (size_t i = 0; i < rig->script_count; i++)
        buffer_free(&rig->scripts[i].replies);
    scratch_remove(rig->scratch);
    free(rig->folder);
    free(rig);
    return 0;
}

/* With from_saved, as a restore does, from nothing but what was saved; else as a new server. */
static void replace_guest(struct rig *rig, bool from_saved)
{
    struct error err;
    AUTO_BUFFER struct buffer saved = { 0 };
    puppet_disconnect(&rig->puppet, rig->visit.guest);
    assert_ok(guest_save(rig->visit.guest, &saved, &err));
    guest_end(rig->visit.guest);
    guest_release(rig->visit.guest);
    open_guest(rig, from_saved ? &saved : NULL);
}

static struct script *next_script(struct rig *rig)
{
    struct script *script = &rig->scripts[rig->script_count++];
    script->allowance = SIZE_MAX;
    rig->puppet.script = script;
    return script;
}

static struct script *script_start(struct rig *rig, uint32_t pid)
{
    struct script *script = next_script(rig);
    message_add_number(message_begin(&script->replies, REPLY_STARTED), FIELD_PID, pid);
    return script;
}

static struct script *script_command(struct rig *rig, uint32_t pid, uint64_t size)
{
    struct script *script = script_start(rig, pid);
    for (uint64_t offset = 0; offset < size; offset += CHUNK) {
        AUTO_BUFFER struct buffer data = { 0 };
        append_pattern(&data, offset, MIN(CHUNK, size - offset));
        struct message_writer reply = message_begin(&script->replies, REPLY_OUTPUT);
        message_add_number(reply, FIELD_SOURCE, OUTPUT_STDOUT);
        message_add_bytes(reply, FIELD_DATA, data.data, data.len);
    }
    message_add_number(message_begin(&script->replies, REPLY_EXIT), FIELD_EXIT_CODE, 3);
    return script;
}

static struct output_reader *launch(struct rig *rig, const char *key, struct error *err)
{
    struct command_launch launch = { .spec.program = "program", .idempotency_key = key };
    return commands_start(&rig->visit, &launch, err);
}

static struct output_reader *greeted(struct output_reader *reader)
{
    struct error err;
    struct output_event event;
    assert_non_null(reader);
    assert_ok(output_reader_next(reader, -1, PATIENCE, &event, &err));
    assert_int_equal(event.kind, EVENT_STARTED);
    output_reader_delivered(reader);
    return reader;
}

static struct output_reader *start(struct rig *rig)
{
    struct error err;
    return greeted(launch(rig, NULL, &err));
}

static struct output_reader *attach(struct rig *rig, uint32_t pid)
{
    struct error err;
    return greeted(outputs_attach(outputs_of(rig), &(struct command_selector){ pid }, &err));
}

/* Delivers events until out holds at least len bytes or the command ends, and closes the reader. */
static struct command_status receive(struct output_reader *reader, size_t len, struct buffer *out)
{
    struct error err;
    struct output_event event;
    do {
        assert_ok(output_reader_next(reader, -1, PATIENCE, &event, &err));
        if (event.kind == EVENT_OUTPUT)
            buffer_append(out, event.data->data, event.data->len);
        output_reader_delivered(reader);
    } while (event.kind != EVENT_ENDED && out->len < len);
    struct command_status status = *event.status;
    output_reader_close(reader);
    return status;
}

/* Expects the pattern from the offset up to the size, then the scripted exit. */
static void receive_rest(struct output_reader *reader, uint64_t offset, uint64_t size)
{
    AUTO_BUFFER struct buffer data = { 0 };
    struct command_status status = receive(reader, SIZE_MAX, &data);
    assert_int_equal(status.state, COMMAND_EXITED);
    assert_int_equal(status.result, 3);
    assert_int_equal(data.len, size - offset);
    assert_pattern(&data, offset);
}

static struct command_status status_of(struct rig *rig, uint32_t pid)
{
    struct error err;
    struct command_status status;
    assert_ok(outputs_status(outputs_of(rig), &(struct command_selector){ pid }, &status, &err));
    return status;
}

static uint64_t first_kept_offset(struct rig *rig, uint32_t pid)
{
    struct error err;
    AUTO_BUFFER struct buffer data = { 0 };
    struct output_slice slice = { .limit = 1, .data = &data };
    assert_ok(outputs_slice(outputs_of(rig), &(struct command_selector){ pid }, &slice, &err));
    return slice.offset;
}

static void run_unread(struct rig *rig, uint32_t pid)
{
    output_reader_close(start(rig));
    await(status_of(rig, pid).state != COMMAND_RUNNING);
}

static size_t count_files(const char *folder)
{
    AUTO_FREE char *pattern = xasprintf("%s/*", folder);
    glob_t found = { 0 };
    glob(pattern, 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void a_stream_goes_on_wherever_it_was_cut(void **state)
{
    struct rig *rig = *state;
    struct script *script = script_command(rig, 10, 40 * CHUNK);
    size_t message_size = script->replies.len / 40;
    script->allowance = 100;
    output_reader_close(start(rig));

    AUTO_BUFFER struct buffer data = { 0 };
    for (size_t round = 1; round <= 12; round++) {
        /* The cut moves through a message's header and on into its data. */
        script->allowance = 3 * round * message_size + round * round * round;
        await(status_of(rig, 10).written[LANE_STDOUT] >= (3 * round - 1) * CHUNK);
        await(script->written == script->allowance);
        receive(attach(rig, 10), data.len + 1, &data);
        replace_guest(rig, round % 2);
    }
    assert_pattern(&data, 0);
    script->allowance = SIZE_MAX;
    receive_rest(attach(rig, 10), data.len, 40 * CHUNK);
}

static void an_event_that_was_not_delivered_comes_again(void **state)
{
    struct rig *rig = *state;
    struct error err;
    script_command(rig, 10, 100);
    struct output_reader *reader = start(rig);
    struct output_event event;
    assert_ok(output_reader_next(reader, -1, PATIENCE, &event, &err));
    output_reader_close(reader);
    receive_rest(attach(rig, 10), 0, 100);
    receive_rest(attach(rig, 10), 100, 100);
}

static void deliver_late(void *reader)
{
    clock_sleep(20 * MILLISECOND);
    output_reader_delivered(reader);
}

static void an_event_that_its_client_may_have_seen_does_not_come_again(void **state)
{
    struct rig *rig = *state;
    struct error err;
    int client[2];
    assert_int_equal(pipe(client), 0);
    script_command(rig, 10, 100);
    struct output_reader *reader = start(rig);
    struct output_event event;
    assert_ok(output_reader_next(reader, client[1], PATIENCE, &event, &err));

    pthread_t sender;
    assert_ok(thread_start(&sender, "sender", deliver_late, reader, &err));
    receive_rest(attach(rig, 10), 100, 100);
    pthread_join(sender, NULL);
    output_reader_close(reader);
    close(client[0]);
    close(client[1]);
}

static void only_commands_with_something_undelivered_are_saved(void **state)
{
    struct rig *rig = *state;
    struct error err;
    script_command(rig, 10, 100);
    receive_rest(start(rig), 0, 100);
    script_command(rig, 11, 100);
    run_unread(rig, 11);

    replace_guest(rig, true);
    assert_null(outputs_attach(outputs_of(rig), &(struct command_selector){ 10 }, &err));
    assert_int_equal(err.kind, ERROR_NOT_FOUND);
    receive_rest(attach(rig, 11), 0, 100);
}

static void a_slow_reader_holds_up_its_command_alone_and_loses_nothing(void **state)
{
    struct rig *rig = *state;
    script_command(rig, 10, 2 * SPOOL_CAPACITY);
    struct output_reader *slow = start(rig);
    await(status_of(rig, 10).written[LANE_STDOUT] > SPOOL_CAPACITY - MiB);

    script_command(rig, 11, MiB);
    receive_rest(start(rig), 0, MiB);
    assert_true(status_of(rig, 10).written[LANE_STDOUT] < SPOOL_CAPACITY);
    receive_rest(slow, 0, 2 * SPOOL_CAPACITY);
}

static void unread_output_is_capped_for_a_command_a_sandbox_and_a_snapshot(void **state)
{
    struct rig *rig = *state;
    const uint64_t size = SPOOL_CAPACITY + MiB;
    const uint32_t last = 1 + OUTPUTS_SIZE_LIMIT / SPOOL_CAPACITY;
    for (uint32_t pid = 1; pid <= last; pid++) {
        script_command(rig, pid, size);
        run_unread(rig, pid);
    }
    uint64_t kept = 0;
    for (uint32_t pid = 1; pid <= last; pid++)
        kept += size - first_kept_offset(rig, pid);
    assert_in_range(kept, OUTPUTS_SIZE_LIMIT - MiB, OUTPUTS_SIZE_LIMIT);
    uint64_t first = first_kept_offset(rig, last);
    assert_in_range(first, MiB, MiB + 2 * SPOOL_BLOCK);

    replace_guest(rig, true);
    assert_true(first_kept_offset(rig, last - 1) > size - SPOOL_BLOCK);
    receive_rest(attach(rig, last), first, size);
    receive_rest(attach(rig, 1), size, size);
}

static void the_oldest_finished_command_makes_way_and_running_ones_do_not(void **state)
{
    struct rig *rig = *state;
    struct error err;
    script_command(rig, 10, 1);
    receive_rest(start(rig), 0, 1);
    size_t descriptors = count_files("/proc/self/fd");

    struct script *endless = script_command(rig, 11, 1);
    endless->allowance = endless->replies.len - 1;
    for (size_t i = 0; i < OUTPUTS_COMMAND_LIMIT; i++)
        output_reader_close(start(rig));
    assert_int_equal(count_files(rig->folder), OUTPUTS_COMMAND_LIMIT);
    assert_int_equal(count_files("/proc/self/fd"), descriptors);
    assert_null(outputs_attach(outputs_of(rig), &(struct command_selector){ 10 }, &err));
    assert_null(launch(rig, NULL, &err));
    assert_int_equal(err.kind, ERROR_EXHAUSTED);
}

static void a_full_disk_holds_a_command_up_until_there_is_room(void **state)
{
    struct rig *rig = *state;
    struct script *script = script_command(rig, 10, 4 * MiB);
    limit_file_size(MiB);
    struct output_reader *reader = start(rig);
    await(script->written > MiB - 16 * KiB);
    clock_sleep(50 * MILLISECOND);
    uint64_t written = status_of(rig, 10).written[LANE_STDOUT];
    limit_file_size(RLIM_INFINITY);
    assert_true(written < MiB);
    receive_rest(reader, 0, 4 * MiB);
}

static void a_refusal_reaches_the_starter_and_leaves_nothing(void **state)
{
    struct rig *rig = *state;
    struct error err;
    error_fill(&err, ERROR_INVALID, "no such folder");
    protocol_add_error(&next_script(rig)->replies, &err);
    struct output_reader *reader = launch(rig, "key", &err);
    struct output_event event;
    assert_fails(output_reader_next(reader, -1, PATIENCE, &event, &err), "no such folder");
    assert_int_equal(err.kind, ERROR_INVALID);
    output_reader_close(reader);
    await(count_files(rig->folder) == 0);
}

static void a_repeated_key_runs_nothing_even_after_a_restart(void **state)
{
    struct rig *rig = *state;
    struct error err;
    script_command(rig, 10, 100);
    receive_rest(greeted(launch(rig, "key", &err)), 0, 100);
    replace_guest(rig, false);
    receive_rest(greeted(launch(rig, "key", &err)), 0, 100);
    assert_int_equal(rig->puppet.requests, 1);

    struct command_launch other = { .spec.program = "other", .idempotency_key = "key" };
    assert_null(commands_start(&rig->visit, &other, &err));
    assert_int_equal(err.kind, ERROR_CONFLICT);
}

static void a_broken_stream_loses_its_command_alone(void **state)
{
    struct rig *rig = *state;
    AUTO_BUFFER struct buffer data = { 0 };
    script_start(rig, 10);
    assert_int_equal(receive(start(rig), SIZE_MAX, &data).state, COMMAND_LOST);

    buffer_append(&script_start(rig, 11)->replies, "\1\0\0\0\0\0", MESSAGE_HEADER_SIZE);
    assert_int_equal(receive(start(rig), SIZE_MAX, &data).state, COMMAND_LOST);

    append_pattern(&data, 0, MiB);
    message_add_bytes(message_begin(&script_start(rig, 12)->replies, REPLY_OUTPUT), FIELD_DATA,
                      data.data, data.len);
    assert_int_equal(receive(start(rig), SIZE_MAX, &data).state, COMMAND_LOST);

    script_command(rig, 13, 100);
    receive_rest(start(rig), 0, 100);
}

static void a_wait_ends_at_its_deadline_with_its_client_and_with_the_sandbox(void **state)
{
    struct rig *rig = *state;
    struct error err;
    struct output_event event;
    struct script *script = script_command(rig, 10, 0);
    script->allowance = script->replies.len - 1;
    struct output_reader *reader = start(rig);
    assert_true(output_reader_next(reader, -1, deadline_in(MILLISECOND), &event, &err) < 0);
    assert_int_equal(err.kind, ERROR_TIMEOUT);

    int client[2];
    assert_int_equal(pipe(client), 0);
    close(client[1]);
    assert_fails(output_reader_next(reader, client[0], PATIENCE, &event, &err), "client has gone");
    close(client[0]);

    guest_end(rig->visit.guest);
    assert_true(output_reader_next(reader, -1, PATIENCE, &event, &err) < 0);
    assert_int_equal(err.kind, ERROR_SANDBOX_GONE);
    output_reader_close(reader);
}

static void a_download_must_have_the_size_that_was_announced(void **state)
{
    struct rig *rig = *state;
    struct error err;
    for (size_t sent = 9; sent <= 11; sent += 2) {
        struct script *script = next_script(rig);
        message_add_number(message_begin(&script->replies, REPLY_CONTENT), FIELD_SIZE, 10);
        append_pattern(&script->replies, 0, sent);

        AUTO_ERRAND struct errand errand = { 0 };
        struct download download;
        struct file_range all = { .length = UINT64_MAX };
        assert_ok(files_download(&rig->visit, "file", all, &errand, &download, &err));
        const uint8_t *data;
        ssize_t len;
        while ((len = files_download_read(&download, &data, &err)) > 0)
            continue;
        assert_fails(len, "wrong length");
    }
}

static void count_entry(void *count, const struct file_entry *entry)
{
    ++*(size_t *)count;
}

static void a_list_skips_unknown_replies_and_is_bounded(void **state)
{
    struct rig *rig = *state;
    struct error err;
    size_t count = 0;
    struct entry_receiver counter = { count_entry, &count };
    struct script *script = next_script(rig);
    message_begin(&script->replies, 999);
    message_begin(&script->replies, REPLY_ENTRY);
    message_begin(&script->replies, REPLY_DONE);
    assert_ok(files_list(&rig->visit, "folder", 1, counter, &err));
    assert_int_equal(count, 1);

    script = next_script(rig);
    for (size_t i = 0; i < MiB; i++)
        message_begin(&script->replies, REPLY_ENTRY);
    assert_fails(files_list(&rig->visit, "folder", 1, counter, &err), "ask for less");
}

static void visitors_to_ports_leave_room_for_other_requests(void **state)
{
    struct rig *rig = *state;
    struct error err;
    rig->puppet.hasty = true;
    message_begin(&next_script(rig)->replies, REPLY_DONE);
    AUTO_FREE struct port *ports = xcalloc(GUEST_CONNECTION_LIMIT, sizeof(*ports));
    for (size_t i = 0; i < GUEST_CONNECTION_LIMIT; i++)
        assert_ok(port_dial(&rig->visit, 80, &ports[i], &err));

    struct port surplus = { 0 };
    assert_fails(port_dial(&rig->visit, 80, &surplus, &err), "the limit");
    port_close(&surplus);
    assert_ok(files_remove(&rig->visit, "file", &err));

    port_close(&ports[0]);
    assert_ok(port_dial(&rig->visit, 80, &ports[0], &err));
    for (size_t i = 0; i < GUEST_CONNECTION_LIMIT; i++)
        port_close(&ports[i]);
}

static void the_answer_to_a_dial_cannot_grow_large(void **state)
{
    struct rig *rig = *state;
    struct error err;
    rig->puppet.hasty = true;
    AUTO_BUFFER struct buffer padding = { 0 };
    append_pattern(&padding, 0, MiB);
    message_add_bytes(message_begin(&next_script(rig)->replies, REPLY_DONE), FIELD_DATA,
                      padding.data, padding.len);
    struct port port = { 0 };
    assert_ok(port_dial(&rig->visit, 80, &port, &err));
    struct transport *transport = &port.transport;
    assert_ok(transport->ops->send(transport, "GET", 3, &err));
    char byte;
    assert_fails(transport->ops->receive(transport, &byte, 1, PATIENCE, &err), "too long a reply");
    port_close(&port);
}

static void count_arguments(void *count, uint32_t pid, const struct command_spec *spec)
{
    *(size_t *)count = spec->arguments.count;
}

static void a_reply_has_only_so_many_texts(void **state)
{
    struct rig *rig = *state;
    struct error err;
    struct script *script = next_script(rig);
    struct message_writer process = message_begin(&script->replies, REPLY_PROCESS);
    for (size_t i = 0; i <= ERRAND_TEXT_LIMIT; i++)
        message_add_text(process, FIELD_ARGUMENT, "");
    message_begin(&script->replies, REPLY_DONE);
    size_t count = 0;
    assert_ok(
        commands_list(&rig->visit, (struct command_receiver){ count_arguments, &count }, &err));
    assert_int_equal(count, ERRAND_TEXT_LIMIT);
}

static void a_large_start_to_a_stuck_guest_ends_with_its_client_or_its_lifetime(void **state)
{
    struct rig *rig = *state;
    struct error err;
    AUTO_FREE char *program = memset(xcalloc(MiB + 1, 1), 'x', MiB);
    struct command_launch large = { .spec.program = program, .lifetime = MILLISECOND };
    guest_suspend(rig->visit.guest);
    assert_null(commands_start(&rig->visit, &large, &err));
    assert_int_equal(err.kind, ERROR_TIMEOUT);

    int client[2];
    assert_int_equal(pipe(client), 0);
    close(client[1]);
    rig->visit.client_fd = client[0];
    large.lifetime = 0;
    assert_null(commands_start(&rig->visit, &large, &err));
    assert_int_equal(err.kind, ERROR_DISCONNECTED);
    close(client[0]);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_stream_goes_on_wherever_it_was_cut),
        TEST(an_event_that_was_not_delivered_comes_again),
        TEST(an_event_that_its_client_may_have_seen_does_not_come_again),
        TEST(only_commands_with_something_undelivered_are_saved),
        TEST(a_slow_reader_holds_up_its_command_alone_and_loses_nothing),
        TEST(unread_output_is_capped_for_a_command_a_sandbox_and_a_snapshot),
        TEST(the_oldest_finished_command_makes_way_and_running_ones_do_not),
        TEST(a_full_disk_holds_a_command_up_until_there_is_room),
        TEST(a_refusal_reaches_the_starter_and_leaves_nothing),
        TEST(a_repeated_key_runs_nothing_even_after_a_restart),
        TEST(a_broken_stream_loses_its_command_alone),
        TEST(a_wait_ends_at_its_deadline_with_its_client_and_with_the_sandbox),
        TEST(a_download_must_have_the_size_that_was_announced),
        TEST(a_list_skips_unknown_replies_and_is_bounded),
        TEST(the_answer_to_a_dial_cannot_grow_large),
        TEST(a_reply_has_only_so_many_texts),
        TEST(a_large_start_to_a_stuck_guest_ends_with_its_client_or_its_lifetime),
        TEST(visitors_to_ports_leave_room_for_other_requests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
