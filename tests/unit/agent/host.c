#include "host.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"

#define PATIENCE deadline_in(30 * SECOND)

static struct {
    pid_t agent;
    int socket;
    struct channel *channel;
    char folder[sizeof("/tmp/ramet-agent-XXXXXX")];
    struct strings paths;
} host;

void host_reconnect(void)
{
    struct error err;
    channel_suspend(host.channel);
    assert_ok(channel_connect(host.channel, host.socket, "test", NULL, NULL, PATIENCE, &err));
}

int host_start(void **state)
{
    TEXT_COPY(host.folder, "/tmp/ramet-agent-XXXXXX");
    assert_non_null(mkdtemp(host.folder));
    assert_int_equal(chdir(host.folder), 0);

    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    const char *program = getenv("RAMET_AGENT");
    assert_non_null(program);
    AUTO_FREE char *descriptor = xasprintf("%d", ends[1]);
    host.agent = fork();
    if (host.agent == 0) {
        fcntl(ends[1], F_SETFD, 0);
        execl(program, "ramet-agent", "--fd", descriptor, NULL);
        _exit(127);
    }
    close(ends[1]);
    host.socket = ends[0];
    host.channel = channel_new();
    host_reconnect();
    return 0;
}

int host_stop(void **state)
{
    channel_free(take_pointer(&host.channel));
    close(host.socket);
    int status;
    assert_int_equal(waitpid(host.agent, &status, 0), host.agent);
    assert_int_equal(status, 0);

    struct error err;
    strings_free(&host.paths);
    assert_ok(remove_tree(host.folder, &err));
    return 0;
}

const char *in_folder(const char *name)
{
    strings_addf(&host.paths, "%s%s%s", host.folder, *name ? "/" : "", name);
    return host.paths.items[host.paths.count - 1];
}

struct channel_stream *host_ask(uint16_t type, bool end, const struct field *fields)
{
    AUTO_BUFFER struct buffer request = { 0 };
    struct message_writer writer = message_begin(&request, type);
    for (const struct field *field = fields; field->tag; field++) {
        if (field->text)
            message_add_text(writer, field->tag, field->text);
        else
            message_add_number(writer, field->tag, field->number);
    }
    AUTO_FREE char *self = xasprintf("%u:%u", getuid(), getgid());
    message_add_text(writer, FIELD_USER, self);
    message_add_text(writer, FIELD_WORKDIR, host.folder);

    struct error err;
    struct channel_stream *stream = channel_open(host.channel, PATIENCE, &err);
    assert_non_null(stream);
    assert_ok(channel_write(stream, request.data, request.len, end, -1, PATIENCE, &err));
    return stream;
}

struct channel_stream *send_text(struct channel_stream *stream, const char *text)
{
    struct error err;
    assert_ok(channel_write(stream, text, strlen(text), true, -1, PATIENCE, &err));
    return stream;
}

/* Reads until out holds size bytes, or to the end. */
static void fill(struct channel_stream *stream, struct buffer *out, size_t size)
{
    struct error err;
    for (ssize_t n = 1; n && out->len < size; buffer_commit(out, n)) {
        size_t len = MIN(size - out->len, 64 * KiB);
        assert_ok(n = channel_read(stream, buffer_reserve(out, len), len, -1, PATIENCE, &err));
    }
}

const struct message *next_reply(struct channel_stream *stream)
{
    static struct buffer bytes;
    static struct message reply;
    struct error err;
    buffer_clear(&bytes);
    fill(stream, &bytes, MESSAGE_HEADER_SIZE);
    assert_int_equal(bytes.len, MESSAGE_HEADER_SIZE);
    ssize_t size;
    assert_ok(size = message_size(bytes.data, &err));
    fill(stream, &bytes, size);
    assert_int_equal(message_parse(bytes.data, bytes.len, &reply, &err), size);
    return &reply;
}

static const struct message *require_type(const struct message *reply, enum reply_type type)
{
    if (reply->type != type)
        fail_msg("reply %u is not %u: %s", reply->type, type,
                 message_text(reply, FIELD_ERROR_TEXT, ""));
    return reply;
}

const struct message *expect(struct channel_stream *stream, enum reply_type type)
{
    return require_type(next_reply(stream), type);
}

const char *read_to_end(struct channel_stream *stream)
{
    static struct buffer bytes;
    buffer_clear(&bytes);
    fill(stream, &bytes, SIZE_MAX);
    return buffer_text(&bytes);
}

void expect_error(struct channel_stream *stream, enum error_kind kind, const char *text)
{
    struct error err;
    assert_fails(protocol_read_error(expect(stream, REPLY_ERROR), &err), text);
    assert_int_equal(err.kind, kind);
    assert_string_equal(read_to_end(stream), "");
}

const struct outcome *await_exit(struct channel_stream *stream)
{
    static struct outcome outcome;
    for (size_t i = 0; i < ARRAY_LEN(outcome.output); i++)
        buffer_clear(&outcome.output[i]);

    const struct message *reply;
    while ((reply = next_reply(stream))->type == REPLY_OUTPUT || reply->type == REPLY_STARTED) {
        size_t len;
        const void *data = message_bytes(reply, FIELD_DATA, &len);
        buffer_append(&outcome.output[message_number(reply, FIELD_SOURCE, 0)], data, len);
    }
    require_type(reply, REPLY_EXIT);
    outcome.exit_code = message_number(reply, FIELD_EXIT_CODE, UINT64_MAX);
    outcome.signal = message_number(reply, FIELD_SIGNAL, 0);
    assert_string_equal(read_to_end(stream), "");
    return &outcome;
}

const char *output_of(struct channel_stream *stream)
{
    const struct outcome *outcome = await_exit(stream);
    assert_string_equal(buffer_text(&outcome->output[OUTPUT_STDERR]), "");
    assert_int_equal(outcome->exit_code, 0);
    return buffer_text(&outcome->output[OUTPUT_STDOUT]);
}
