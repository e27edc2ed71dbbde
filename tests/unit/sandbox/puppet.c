#include "puppet.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "unit.h"
#include "wire/session.h"

struct part {
    struct wire_stream *stream; /* NULL once it is over */
    struct script *script;
    size_t written;
};

static void play(struct part *part)
{
    struct script *script = part->script;
    size_t allowed = MIN(script->allowance, script->replies.len);
    size_t len = MIN(allowed - part->written, wire_stream_room(part->stream));
    wire_stream_write(part->stream, script->replies.data + part->written, len);
    script->written = part->written += len;
    if (part->written == script->replies.len)
        wire_stream_end(part->stream);
    if (part->written == script->replies.len || wire_stream_abandoned(part->stream))
        wire_stream_close(take_pointer(&part->stream));
}

static void take_requests(struct puppet *puppet)
{
    for (struct wire_stream *stream; (stream = session_next_changed(puppet->session));) {
        const uint8_t *data;
        wire_stream_consume(stream, wire_stream_peek(stream, &data));
        if (wire_stream_owner(stream) || !(puppet->hasty || wire_stream_ended(stream)))
            continue;
        wire_stream_set_owner(stream, puppet);
        puppet->parts = xreallocarray(puppet->parts, puppet->part_count + 1, sizeof(struct part));
        puppet->parts[puppet->part_count++] = (struct part){ stream, puppet->script };
        puppet->requests++;
    }
}

static void run(void *argument)
{
    struct puppet *puppet = argument;
    for (;;) {
        struct error err;
        size_t room;
        uint8_t *input = session_input(puppet->session, &room);
        ssize_t got = recv(puppet->guest_fd, input, room, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && errno != EAGAIN))
            return;
        if (got > 0)
            session_received(puppet->session, got, &err);
        if (session_greeting(puppet->session))
            session_answer(puppet->session);
        take_requests(puppet);
        for (size_t i = 0; i < puppet->part_count; i++) {
            if (puppet->parts[i].stream)
                play(&puppet->parts[i]);
        }

        const uint8_t *data;
        size_t len = session_output(puppet->session, &data);
        ssize_t sent = len ? send(puppet->guest_fd, data, len, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
        if (sent > 0)
            session_sent(puppet->session, sent);
        fd_wait(puppet->guest_fd, POLLIN | (len ? POLLOUT : 0), deadline_in(MILLISECOND));
    }
}

void puppet_connect(struct puppet *puppet, struct guest *guest)
{
    struct error err;
    int pair[2];
    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), errno);
    puppet->host_fd = pair[0];
    puppet->guest_fd = pair[1];
    if (!puppet->session)
        puppet->session = session_new(SESSION_GUEST);
    assert_ok(thread_start(&puppet->thread, "puppet", run, puppet, &err));
    assert_ok(
        guest_connect(guest, puppet->host_fd, "box", NULL, NULL, deadline_in(60 * SECOND), &err));
}

void puppet_disconnect(struct puppet *puppet, struct guest *guest)
{
    guest_suspend(guest);
    close_fd(&puppet->host_fd);
    pthread_join(puppet->thread, NULL);
    close_fd(&puppet->guest_fd);
}

void puppet_free(struct puppet *puppet)
{
    session_free(puppet->session);
    free(puppet->parts);
}
