#include "host.h"

#include "base/memory.h"

static char *id_of(struct channel_stream *create)
{
    return xstrdup(message_text(expect(create, REPLY_STARTED), FIELD_WATCHER, ""));
}

/* Each event as "change:name ". */
static const char *poll_events(const char *id)
{
    static const char *const changes[] = { "", "create", "write", "remove", "rename", "chmod" };
    static struct buffer events;
    buffer_clear(&events);
    struct channel_stream *poll = ask(WATCHER_POLL, TEXT(WATCHER, id));
    const struct message *reply;
    while ((reply = next_reply(poll))->type == REPLY_EVENT)
        buffer_printf(&events, "%s:%s ", changes[message_number(reply, FIELD_CHANGE, 0)],
                      message_text(reply, FIELD_NAME, ""));
    assert_int_equal(reply->type, REPLY_DONE);
    return buffer_text(&events);
}

static void a_poll_gives_each_change_once(void **state)
{
    shell("mkdir inner");
    AUTO_FREE char *id = id_of(ask(WATCHER_CREATE, NO_FIELDS));
    shell("echo >a; echo >inner/unseen; chmod 600 a; mv a b; rm b");
    host_reconnect();
    assert_string_equal(poll_events(id), "create:a write:a chmod:a rename:a create:b remove:b ");
    assert_string_equal(poll_events(id), "");

    expect(ask(WATCHER_REMOVE, TEXT(WATCHER, id)), REPLY_DONE);
    expect_error(ask(WATCHER_POLL, TEXT(WATCHER, id)), ERROR_NOT_FOUND, id);
}

static void a_recursive_watch_follows_folders(void **state)
{
    shell("mkdir -p root/old/deep outside/sub");
    AUTO_FREE char *id = id_of(ask(WATCHER_CREATE, AT("root"), NUMBER(RECURSIVE, 1)));
    shell("cd root; mv old new; : >new/deep/a");
    assert_string_equal(poll_events(id), "rename:old create:new create:new/deep/a ");

    shell("mv root/new left; mv outside root/came");
    assert_string_equal(poll_events(id), "rename:new create:came ");
    shell(": >left/deep/unseen; : >root/came/sub/b");
    assert_string_equal(poll_events(id), "create:came/sub/b ");

    shell("rm -r root");
    assert_string_equal(poll_events(id), "remove:came/sub/b remove:came/sub remove:came remove:. ");
}

static void nothing_in_a_new_folder_is_missed(void **state)
{
    AUTO_FREE char *id = id_of(ask(WATCHER_CREATE, NUMBER(RECURSIVE, 1)));
    expect(ask(WRITE, AT("a/b/c/file")), REPLY_ENTRY);
    assert_non_null(strstr(poll_events(id), "create:a create:a/b create:a/b/c create:a/b/c/file "));
}

static void a_streamed_event_carries_its_entry(void **state)
{
    shell("touch file");
    struct channel_stream *watch = ask(WATCH, NUMBER(WITH_ENTRY, 1));
    expect(watch, REPLY_STARTED);
    shell("printf abc >>file");
    const struct message *event = expect(watch, REPLY_EVENT);
    assert_int_equal(message_number(event, FIELD_CHANGE, 0), CHANGE_WRITE);
    assert_string_equal(message_text(event, FIELD_PATH, ""), in_folder("file"));
    assert_int_equal(message_number(event, FIELD_SIZE, 0), 3);

    shell("rm file");
    event = expect(watch, REPLY_EVENT);
    assert_int_equal(message_number(event, FIELD_CHANGE, 0), CHANGE_REMOVE);
    assert_null(message_text(event, FIELD_PATH, NULL));
}

static void only_a_folder_can_be_watched(void **state)
{
    shell("touch file");
    expect_error(ask(WATCH, AT("file")), ERROR_INVALID, "Not a directory");
    expect_error(ask(WATCHER_CREATE, AT("missing")), ERROR_NOT_FOUND, "missing");
}

static void a_watcher_that_nobody_polls_stops_and_says_so(void **state)
{
    AUTO_FREE char *id = id_of(ask(WATCHER_CREATE, NO_FIELDS));
    shell("name=$(printf %0250d 0); exec 3>${name}a 4>${name}b;"
          "for i in $(seq 40000); do echo >&3; echo >&4; done");
    const struct message *reply;
    struct channel_stream *poll = ask(WATCHER_POLL, TEXT(WATCHER, id));
    while ((reply = next_reply(poll))->type == REPLY_EVENT)
        continue;
    struct error err;
    assert_int_equal(reply->type, REPLY_ERROR);
    assert_fails(protocol_read_error(reply, &err), "events");
    assert_int_equal(err.kind, ERROR_EXHAUSTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        agent_test(a_poll_gives_each_change_once),
        agent_test(a_recursive_watch_follows_folders),
        agent_test(nothing_in_a_new_folder_is_missed),
        agent_test(a_streamed_event_carries_its_entry),
        agent_test(only_a_folder_can_be_watched),
        agent_test(a_watcher_that_nobody_polls_stops_and_says_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
