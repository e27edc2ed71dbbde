#include "net/web.h"

#include <errno.h>
#include <netinet/tcp.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "net/flow.h"
#include "net/hello.h"
#include "net/namespace.h"
#include "net/peer.h"
#include "net/plan.h"

#define NAME_TIMEOUT (30 * SECOND) /* for the guest to say whom it wants */
#define DIAL_TIMEOUT (10 * SECOND) /* for each address */
#define ADDRESS_LIMIT 4

static int read_name(struct flow *out, char name[NAME_SIZE], struct error *err)
{
    struct peer guest = { out->from, deadline_in(NAME_TIMEOUT), -1 };
    struct hello hello = { 0 };
    for (int found = 0; found == 0;) {
        AUTO_BUFFER struct buffer piece = { 0 };
        if (peer_receive(&guest, &piece, HELLO_LIMIT) < 0)
            return error_system(err, errno, "wait for a name");
        if (flow_accept(out, piece.data, piece.len, err) < 0)
            return -1;
        if (out->screen) {
            text_copy(name, NAME_SIZE, requests_host(out->screen));
            found = name[0] != '\0';
        } else if ((found = hello_server_name(&hello, out->pending.data, out->pending.len, name,
                                              err)) < 0) {
            return -1;
        }
    }
    return 0;
}

/* The two ends have chosen their own segments, and may vanish without a word. */
static void tune(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
}

static int dial(struct contact *contact, const char *name, uint16_t port, struct resolver *resolver,
                int hub, struct error *err)
{
    /* Even the lookup of a forbidden name would carry a message out. */
    if (!contact_may_resolve(contact, name))
        return error_set(err, ERROR_FORBIDDEN, "its rules forbid %s", name);
    uint32_t addresses[ADDRESS_LIMIT];
    int count = resolver_find(resolver, name, addresses, ADDRESS_LIMIT, err);
    for (int i = 0; i < count; i++) {
        if (!contact_may_connect(contact, name, addresses[i])) {
            error_fill(err, ERROR_FORBIDDEN, "its rules forbid the address of %s", name);
            continue;
        }
        AUTO_CLOSE int fd = namespace_socket(hub, AF_INET, SOCK_STREAM, err);
        if (fd < 0)
            return -1;
        /* So that net/tripwire.c knows whose it is, should the guard refuse it. */
        setsockopt(fd, SOL_SOCKET, SO_MARK, &(uint32_t){ LINK_ADDRESS(contact->link) },
                   sizeof(uint32_t));
        struct sockaddr_in address = address_with_port(addresses[i], port);
        struct peer server = { fd, deadline_in(DIAL_TIMEOUT), contact->fd };
        if (peer_connect(&server, &address, sizeof(address)) == 0)
            return take_fd(&fd);
        error_fill_system(err, errno, "connect to %s", name);
    }
    return -1;
}

static int relay(struct contact *contact, uint16_t port, struct resolver *resolver, int hub,
                 struct error *err)
{
    AUTO_FLOW struct flow out = { .from = contact->fd };
    if (port == HTTP_PORT)
        out.screen = requests_new();
    char name[NAME_SIZE];
    if (read_name(&out, name, err) < 0)
        return -1;
    AUTO_CLOSE int server = dial(contact, name, port, resolver, hub, err);
    if (server < 0)
        return -1;

    tune(server);
    tune(contact->fd);
    out.to = server;
    AUTO_FLOW struct flow in = { .from = server, .to = contact->fd };
    return flows_pump(&out, &in, err);
}

void web_relay(struct contact *contact, uint16_t port, struct resolver *resolver, int hub)
{
    struct error err;
    if (relay(contact, port, resolver, hub, &err) == 0)
        return;
    log_debug("link %u: a connection to port %u is cut: %s", contact->link, port, err.message);
    contact_cut(contact);
}
