#include "host.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"

static const char *content_of(struct channel_stream *read)
{
    expect(read, REPLY_CONTENT);
    return read_to_end(read);
}

static const char *path_of(struct channel_stream *stream)
{
    return message_text(expect(stream, REPLY_ENTRY), FIELD_PATH, "");
}

/* The listed paths, relative to the test's folder, each followed by a space. */
static const char *listing_of(struct channel_stream *list)
{
    static struct buffer names;
    buffer_clear(&names);
    size_t prefix = strlen(in_folder("")) + 1;
    const struct message *reply;
    while ((reply = next_reply(list))->type == REPLY_ENTRY)
        buffer_printf(&names, "%s ", message_text(reply, FIELD_PATH, "") + prefix);
    assert_int_equal(reply->type, REPLY_DONE);
    return buffer_text(&names);
}

static void paths_start_at_the_home(void **state)
{
    /* A uid with no account has the root as its home. */
    const struct field stranger = TEXT(USER, "54321");
    assert_string_equal(path_of(ask(STAT, stranger, TEXT(PATH, "~"))), "/");
    assert_string_equal(path_of(ask(STAT, stranger, TEXT(PATH, "~/tmp/"))), "/tmp");
    assert_string_equal(path_of(ask(STAT, stranger, TEXT(PATH, "../x/..//./tmp"))), "/tmp");
    assert_string_equal(path_of(ask(STAT, stranger, TEXT(PATH, ""))), in_folder(""));
    expect_error(ask(STAT, TEXT(USER, "daemon"), TEXT(PATH, "ramet-missing")), ERROR_NOT_FOUND,
                 "/usr/sbin/ramet-missing");
}

static void entries_describe_files_and_links(void **state)
{
    shell("printf abc >file; chmod 640 file; touch -d @1000 file; ln -s file link; ln -s no loose");
    const struct message *entry = expect(ask(STAT, AT("file")), REPLY_ENTRY);
    assert_int_equal(message_number(entry, FIELD_MODE, 0), S_IFREG | 0640);
    assert_int_equal(message_number(entry, FIELD_SIZE, 0), 3);
    assert_int_equal(message_number(entry, FIELD_MODIFIED, 0), 1000 * SECOND);
    AUTO_FREE char *owner = xasprintf("%s\n", message_text(entry, FIELD_OWNER, ""));
    assert_string_equal(owner, shell("id -un 2>/dev/null || true"));

    entry = expect(ask(STAT, AT("link")), REPLY_ENTRY);
    assert_true(S_ISLNK(message_number(entry, FIELD_MODE, 0)));
    assert_int_equal(message_number(entry, FIELD_TARGET_MODE, 0), S_IFREG | 0640);
    assert_string_equal(message_text(entry, FIELD_LINK_TARGET, ""), in_folder("file"));

    entry = expect(ask(STAT, AT("loose")), REPLY_ENTRY);
    assert_int_equal(message_number(entry, FIELD_TARGET_MODE, 0), 0);
    assert_string_equal(message_text(entry, FIELD_LINK_TARGET, ""), "no");
    expect_error(ask(STAT, AT("file/below")), ERROR_NOT_FOUND, "file/below");
}

static void folders_are_made_and_moved_with_their_parents(void **state)
{
    assert_string_equal(path_of(ask(MAKE_FOLDER, AT("a/\xff"))), in_folder("a/\xff"));
    expect_error(ask(MAKE_FOLDER, AT("a")), ERROR_EXISTS, "already exists");
    shell("touch file");
    expect_error(ask(MAKE_FOLDER, AT("file")), ERROR_INVALID, "not a folder");
    expect_error(ask(MAKE_FOLDER, AT("file/a")), ERROR_INVALID, "Not a directory");

    assert_string_equal(path_of(ask(MOVE, AT("a"), TEXT(DESTINATION, in_folder("b/c")))),
                        in_folder("b/c"));
    expect_error(ask(MOVE, AT("a"), TEXT(DESTINATION, in_folder("d/e"))), ERROR_NOT_FOUND, "/a");
    assert_string_equal(listing_of(ask(LIST, NUMBER(DEPTH, 9))), "b b/c b/c/\xff file ");
}

static void listings_go_depth_first_and_follow_only_the_root(void **state)
{
    shell("mkdir -p a/y/deep b; touch a.txt a/x b/z; ln -s a link");
    assert_string_equal(listing_of(ask(LIST, NO_FIELDS)), "a a.txt b link ");
    assert_string_equal(listing_of(ask(LIST, NUMBER(DEPTH, 2))), "a a/x a/y a.txt b b/z link ");
    assert_string_equal(listing_of(ask(LIST, AT("link"))), "link/x link/y ");
    expect_error(ask(LIST, AT("a.txt")), ERROR_INVALID, "Not a directory");
    expect_error(ask(LIST, AT("missing")), ERROR_NOT_FOUND, "missing");
}

static void a_listing_longer_than_a_window_is_sorted(void **state)
{
    shell("seq 3000 | xargs touch");
    struct channel_stream *list = ask(LIST, NO_FIELDS);
    const char *expected = shell("LC_ALL=C ls | tr '\\n' ' '");
    assert_string_equal(listing_of(list), expected);
}

static void removal_takes_a_tree_and_follows_no_link(void **state)
{
    shell("mkdir -p kept tree/a/empty; touch kept/file tree/a/file; ln -s ../kept tree/link;"
          "ln -s kept link");
    AUTO_CLOSE int folder = open("tree", O_PATH | O_CLOEXEC);
    AUTO_FREE char *name = xasprintf("%0200d", 0);
    for (int depth = 0; depth < 40; depth++) {
        AUTO_CLOSE int parent = take_fd(&folder);
        assert_int_equal(mkdirat(parent, name, 0700), 0);
        folder = openat(parent, name, O_PATH | O_CLOEXEC);
    }
    const char *const removed[] = { "tree", "link", "missing", "kept/file/below" };
    for (size_t i = 0; i < ARRAY_LEN(removed); i++)
        expect(ask(REMOVE, AT(removed[i])), REPLY_DONE);
    assert_string_equal(listing_of(ask(LIST, NUMBER(DEPTH, 9))), "kept kept/file ");
}

static void a_large_file_goes_both_ways(void **state)
{
    AUTO_BUFFER struct buffer text = { 0 };
    for (int i = 0; i < 300000; i++)
        buffer_printf(&text, "%d\n", i);
    const struct message *entry =
        expect(send_text(begin(WRITE, AT("new/file")), buffer_text(&text)), REPLY_ENTRY);
    assert_int_equal(message_number(entry, FIELD_SIZE, 0), text.len);
    assert_int_equal(message_number(entry, FIELD_MODE, 0), S_IFREG | 0644);

    struct channel_stream *read = ask(READ, AT("new/file"));
    assert_int_equal(message_number(expect(read, REPLY_CONTENT), FIELD_SIZE, 0), text.len);
    host_reconnect();
    assert_true(text_equal(read_to_end(read), buffer_text(&text)));
}

static void writes_truncate_or_append_and_reads_take_ranges(void **state)
{
    shell("echo a longer text >file");
    expect(send_text(begin(WRITE, AT("file")), "0123"), REPLY_ENTRY);
    const struct message *entry =
        expect(send_text(begin(WRITE, AT("file"), NUMBER(APPEND, 1), NUMBER(MODE, 0700)), "45"),
               REPLY_ENTRY);
    assert_int_equal(message_number(entry, FIELD_MODE, 0), S_IFREG | 0700);
    assert_string_equal(content_of(ask(READ, AT("file"))), "012345");
    assert_string_equal(content_of(ask(READ, AT("file"), NUMBER(OFFSET, 2), NUMBER(LENGTH, 3))),
                        "234");
    assert_string_equal(content_of(ask(READ, AT("file"), NUMBER(OFFSET, UINT64_MAX))), "");
}

static void new_files_and_parents_belong_to_the_user(void **state)
{
    if (getuid() != 0)
        skip();
    expect(ask(WRITE, AT("a/b"), TEXT(USER, "54321:54322")), REPLY_ENTRY);
    assert_string_equal(shell("stat -c %u:%g . a a/b"), "0:0\n54321:54322\n54321:54322\n");
}

static void each_write_replaces_the_metadata(void **state)
{
    shell("touch file");
    if (setxattr("file", "user.other", "kept", 4, 0) < 0 && errno == ENOTSUP)
        skip();
    expect(ask(WRITE, AT("file"), TEXT(METADATA, "old=1")), REPLY_ENTRY);
    const struct message *entry =
        expect(ask(WRITE, AT("file"), TEXT(METADATA, "new=a=b")), REPLY_ENTRY);
    size_t cursor = 0;
    assert_string_equal(message_next_text(entry, FIELD_METADATA, &cursor), "new=a=b");
    assert_null(message_next_text(entry, FIELD_METADATA, &cursor));
    assert_int_equal(getxattr("file", "user.e2b.new", NULL, 0), 3);
    assert_int_equal(getxattr("file", "user.other", NULL, 0), 4);
}

static void a_file_in_proc_has_no_size(void **state)
{
    struct channel_stream *read = ask(READ, TEXT(PATH, "/proc/self/comm"));
    assert_int_equal(message_number(expect(read, REPLY_CONTENT), FIELD_SIZE, 99), 99);
    assert_string_equal(read_to_end(read), "ramet-agent\n");
}

static void only_regular_files_are_opened(void **state)
{
    shell("mkfifo fifo");
    expect_error(ask(READ, AT("fifo")), ERROR_INVALID, "not a regular file");
    expect_error(ask(WRITE, AT("fifo")), ERROR_INVALID, "not a regular file");
    expect_error(ask(READ, TEXT(PATH, "/dev/zero")), ERROR_INVALID, "not a regular file");
    expect_error(ask(READ, NO_FIELDS), ERROR_INVALID, "is a directory");
    expect_error(ask(WRITE, NO_FIELDS), ERROR_INVALID, "is a directory");
    expect_error(ask(READ, AT("missing")), ERROR_NOT_FOUND, "missing");
}

static void a_file_that_shrinks_does_not_pass_for_whole(void **state)
{
    shell("head -c 4000000 /dev/zero >file");
    struct channel_stream *read = ask(READ, AT("file"));
    expect(read, REPLY_CONTENT);
    assert_int_equal(truncate("file", 0), 0);

    struct error err;
    char chunk[4096];
    ssize_t n;
    while ((n = channel_read(read, chunk, sizeof(chunk), -1, deadline_in(30 * SECOND), &err)) > 0)
        continue;
    assert_int_equal(n, -1);
    assert_int_equal(err.kind, ERROR_DISCONNECTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        agent_test(paths_start_at_the_home),
        agent_test(entries_describe_files_and_links),
        agent_test(folders_are_made_and_moved_with_their_parents),
        agent_test(listings_go_depth_first_and_follow_only_the_root),
        agent_test(a_listing_longer_than_a_window_is_sorted),
        agent_test(removal_takes_a_tree_and_follows_no_link),
        agent_test(a_large_file_goes_both_ways),
        agent_test(writes_truncate_or_append_and_reads_take_ranges),
        agent_test(new_files_and_parents_belong_to_the_user),
        agent_test(each_write_replaces_the_metadata),
        agent_test(a_file_in_proc_has_no_size),
        agent_test(only_regular_files_are_opened),
        agent_test(a_file_that_shrinks_does_not_pass_for_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
