#include "net/resolver.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "net/peer.h"

#define RESOLV_CONF "/etc/resolv.conf"
#define SERVER_LIMIT 3
#define SERVER_TIMEOUT (2 * SECOND)

struct server {
    struct sockaddr_storage address;
    socklen_t len;
};

struct servers {
    struct server each[SERVER_LIMIT];
    size_t count;
};

struct resolver {
    struct servers configured;
    int abandon[2]; /* a pipe, whose writing end is closed to abandon */
};

static bool add_server(struct servers *servers, const char *text)
{
    /* With more colons than one it is an IPv6 address. */
    const char *colon = strchr(text, ':');
    bool has_port = colon && !strchr(colon + 1, ':');
    uint64_t port;
    if (servers->count == SERVER_LIMIT || (has_port && !text_to_u64(colon + 1, UINT16_MAX, &port)))
        return false;

    AUTO_FREE char *host = xstrndup(text, has_port ? (size_t)(colon - text) : strlen(text));
    struct addrinfo *found, wanted = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV };
    if (getaddrinfo(host, has_port ? colon + 1 : "53", &wanted, &found) != 0)
        return false;
    struct server *server = &servers->each[servers->count++];
    server->len = found->ai_addrlen;
    memcpy(&server->address, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return true;
}

void resolver_read_conf(const char *text, struct strings *out)
{
    AUTO_STRINGS struct strings lines = { 0 };
    strings_split(&lines, text, "\r\n");
    for (size_t i = 0; i < lines.count; i++) {
        AUTO_STRINGS struct strings words = { 0 };
        strings_split(&words, lines.items[i], " \t");
        if (words.count >= 2 && text_equal(words.items[0], "nameserver"))
            strings_add(out, words.items[1]);
    }
}

static int read_host_servers(struct servers *out, struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    AUTO_STRINGS struct strings addresses = { 0 };
    if (file_read(AT_FDCWD, RESOLV_CONF, 64 * KiB, &text, err) < 0)
        return -1;
    resolver_read_conf(buffer_text(&text), &addresses);
    for (size_t i = 0; i < addresses.count; i++)
        add_server(out, addresses.items[i]);
    if (out->count == 0)
        return error_set(err, ERROR_INTERNAL, RESOLV_CONF " names no server; set net.dns");
    return 0;
}

static int configure(struct resolver *resolver, const char *servers, struct error *err)
{
    AUTO_STRINGS struct strings entries = { 0 };
    strings_split(&entries, servers ? servers : "", ", \t");
    for (size_t i = 0; i < entries.count; i++)
        if (!add_server(&resolver->configured, entries.items[i]))
            return error_set(err, ERROR_INVALID,
                             "net.dns: \"%s\": expected up to %d of ADDRESS or ADDRESS:PORT",
                             entries.items[i], SERVER_LIMIT);
    return pipe2(resolver->abandon, O_CLOEXEC) < 0 ? error_system(err, errno, "open a pipe") : 0;
}

struct resolver *resolver_new(const char *servers, struct error *err)
{
    AUTO_FREE struct resolver *resolver = xcalloc(1, sizeof(*resolver));
    return configure(resolver, servers, err) < 0 ? NULL : take_pointer(&resolver);
}

void resolver_abandon(struct resolver *resolver)
{
    close_fd(&resolver->abandon[1]);
}

void resolver_free(struct resolver *resolver)
{
    if (!resolver)
        return;
    close_fd(&resolver->abandon[0]);
    close_fd(&resolver->abandon[1]);
    free(resolver);
}

static int ask_server(const struct resolver *resolver, const struct server *server,
                      struct dns_question question, bool by_stream, struct buffer *reply)
{
    random_bytes(&question.id, sizeof(question.id));
    AUTO_BUFFER struct buffer query = { 0 };
    dns_write_query(&query, &question);

    /* A socket for each question gives each a random port. */
    int type = (by_stream ? SOCK_STREAM : SOCK_DGRAM) | SOCK_CLOEXEC | SOCK_NONBLOCK;
    AUTO_CLOSE int fd = socket(server->address.ss_family, type, 0);
    struct peer peer = { fd, deadline_in(SERVER_TIMEOUT), resolver->abandon[0] };
    if (fd < 0 || peer_connect(&peer, &server->address, server->len) < 0 ||
        (by_stream ? peer_send_framed(&peer, &query) : peer_send(&peer, query.data, query.len)) < 0)
        return -1;
    do {
        buffer_clear(reply);
        if ((by_stream ? peer_receive_framed(&peer, reply) : peer_receive(&peer, reply, 4 * KiB)) <
            0)
            return -1;
    } while (!dns_is_reply(reply, &question));
    return 0;
}

int resolver_ask(struct resolver *resolver, const struct dns_question *question, bool by_stream,
                 struct buffer *reply, struct error *err)
{
    struct servers servers = resolver->configured;
    if (servers.count == 0 && read_host_servers(&servers, err) < 0)
        return -1;
    for (size_t i = 0; i < servers.count; i++) {
        bool is_last = i + 1 == servers.count;
        if (ask_server(resolver, &servers.each[i], *question, by_stream, reply) == 0 &&
            (is_last || !dns_is_refusal(reply)))
            return 0;
    }
    return error_system(err, errno, "look up %s", question->name);
}

int resolver_find(struct resolver *resolver, const char *name, uint32_t *addresses, size_t limit,
                  struct error *err)
{
    struct dns_question question = { .type = DNS_TYPE_A, .datagram_limit = DNS_DATAGRAM_LIMIT };
    TEXT_COPY(question.name, name);
    AUTO_BUFFER struct buffer reply = { 0 };
    /* TCP is the second try too, for a datagram that was lost. */
    if ((resolver_ask(resolver, &question, false, &reply, err) < 0 || dns_is_truncated(&reply)) &&
        resolver_ask(resolver, &question, true, &reply, err) < 0)
        return -1;
    size_t count = dns_addresses(&reply, addresses, limit);
    return count > 0 ? (int)count : error_set(err, ERROR_NOT_FOUND, "%s has no address", name);
}
