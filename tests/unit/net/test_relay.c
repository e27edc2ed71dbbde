/* What the web relay does with half-closed connections, and how it shares itself out. */
#include "unit.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/thread.h"
#include "net/contacts.h"
#include "net/flow.h"

#define UPLOAD_SIZE (100 * KiB)
#define PATIENCE deadline_in(60 * SECOND)

struct relay {
    int guest[2]; /* the far end, then the relay's */
    int server[2];
    int result;
};

static void pump(void *pointer)
{
    struct relay *relay = pointer;
    struct error err;
    AUTO_FLOW struct flow out = { .from = relay->guest[1], .to = relay->server[1] };
    AUTO_FLOW struct flow in = { .from = relay->server[1], .to = relay->guest[1] };
    relay->result = flows_pump(&out, &in, &err);
    close_fd(&relay->guest[1]);
    close_fd(&relay->server[1]);
}

static void an_upload_is_delivered_after_both_ends_have_stopped_sending(void **state)
{
    static uint8_t upload[UPLOAD_SIZE];
    struct error err;
    struct relay relay;
    int type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
    assert_int_equal(socketpair(AF_UNIX, type, 0, relay.guest), 0);
    assert_int_equal(socketpair(AF_UNIX, type, 0, relay.server), 0);
    setsockopt(relay.server[1], SOL_SOCKET, SO_SNDBUF, &(int){ 0 }, sizeof(int));
    assert_int_equal(write(relay.guest[0], upload, sizeof(upload)), sizeof(upload));
    shutdown(relay.guest[0], SHUT_WR);
    shutdown(relay.server[0], SHUT_WR);

    pthread_t thread;
    assert_ok(thread_start(&thread, "relay", pump, &relay, &err));
    assert_true(fd_wait(relay.guest[0], POLLRDHUP, PATIENCE));
    size_t total = 0;
    for (ssize_t len = 1; len > 0; total += MAX(len, 0)) {
        assert_true(fd_wait(relay.server[0], POLLIN, PATIENCE));
        len = read(relay.server[0], upload, sizeof(upload));
    }
    pthread_join(thread, NULL);
    assert_int_equal(total, UPLOAD_SIZE);
    assert_int_equal(relay.result, 0);
    close_fd(&relay.guest[0]);
    close_fd(&relay.server[0]);
}

static void a_few_links_cannot_take_all_the_questions(void **state)
{
    struct contacts *contacts = contacts_new();
    AUTO_FREE struct contact *taken = xcalloc(2048, sizeof(*taken));
    size_t count = 0;
    for (unsigned link = 0; link < 100; link++) {
        size_t before = count;
        for (;; count++) {
            taken[count] = (struct contact){ link, CONTACT_DNS, -1 };
            if (!contact_begin(contacts, &taken[count]))
                break;
        }
        assert_int_equal(count - before, link < 8 ? 64 : 4);
    }
    while (count > 0)
        contact_end(&taken[--count]);
    contacts_free(contacts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_upload_is_delivered_after_both_ends_have_stopped_sending),
        cmocka_unit_test(a_few_links_cannot_take_all_the_questions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
