#include "net/gateway.h"

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <linux/netfilter_ipv4.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "net/namespace.h"
#include "net/peer.h"
#include "net/plan.h"
#include "net/web.h"

#define DNS_STREAM_TIMEOUT (10 * SECOND)      /* for each question and its answer */
#define ACCEPT_RETRY_DELAY (50 * MILLISECOND) /* when descriptors have run out */

struct job {
    struct contact contact;
    struct gateway *gateway;
    const struct door *door;
    int socket; /* that it came in by */
    struct sockaddr_in from;
    struct buffer datagram;
};

struct door {
    int type;
    uint16_t port;
    enum contact_kind kind;
    void (*serve)(struct job *job);
};

static void serve_dns_datagram(struct job *job);
static void serve_dns_stream(struct job *job);
static void serve_web(struct job *job);

static const struct door doors[] = {
    { SOCK_DGRAM, DNS_PORT, CONTACT_DNS, serve_dns_datagram },
    { SOCK_STREAM, DNS_PORT, CONTACT_DNS, serve_dns_stream },
    { SOCK_STREAM, HTTP_PORT, CONTACT_WEB, serve_web },
    { SOCK_STREAM, HTTPS_PORT, CONTACT_WEB, serve_web },
};

#define STOP ARRAY_LEN(doors)

struct gateway {
    int hub;
    struct contacts *contacts;
    struct resolver *resolver;
    pthread_t listener;
    struct pollfd fds[STOP + 1]; /* a socket for each door, then an eventfd */
};

/* The question is asked anew, so no other byte of the guest's travels upstream. */
static bool answer(struct job *job, const struct buffer *query, struct buffer *reply)
{
    struct dns_question question;
    if (!dns_parse_query(query->data, query->len, &question))
        return false;

    struct error err;
    if (!contact_may_resolve(&job->contact, question.name)) {
        dns_write_failure(reply, &question, DNS_NO_SUCH_NAME);
    } else if (resolver_ask(job->gateway->resolver, &question, job->door->type == SOCK_STREAM,
                            reply, &err) < 0) {
        log_debug("link %u: %s", job->contact.link, err.message);
        buffer_clear(reply);
        dns_write_failure(reply, &question, DNS_SERVER_FAILURE);
    }
    dns_readdress(reply, query->data, &question);
    return true;
}

static void serve_dns_datagram(struct job *job)
{
    AUTO_BUFFER struct buffer reply = { 0 };
    if (answer(job, &job->datagram, &reply))
        sendto(job->socket, reply.data, reply.len, 0, (struct sockaddr *)&job->from,
               sizeof(job->from));
}

static void serve_dns_stream(struct job *job)
{
    for (;;) {
        struct peer guest = { job->contact.fd, deadline_in(DNS_STREAM_TIMEOUT), -1 };
        AUTO_BUFFER struct buffer query = { 0 };
        AUTO_BUFFER struct buffer reply = { 0 };
        if (peer_receive_framed(&guest, &query) < 0 || !answer(job, &query, &reply) ||
            peer_send_framed(&guest, &reply) < 0)
            return;
    }
}

static void serve_web(struct job *job)
{
    struct sockaddr_in dialled = { 0 };
    getsockopt(job->contact.fd, SOL_IP, SO_ORIGINAL_DST, &dialled, &(socklen_t){ sizeof(dialled) });
    web_relay(&job->contact, job->door->port, job->gateway->resolver, job->gateway->hub);
    struct packet packet = { "tcp", ntohl(dialled.sin_addr.s_addr), job->door->port };
    if (!job->contact.has_named)
        contacts_report_packet(job->gateway->contacts, job->contact.link, &packet);
}

static void job_free(struct job *job)
{
    close_fd(&job->contact.fd);
    buffer_free(&job->datagram);
    free(job);
}

static void run_job(void *pointer)
{
    struct job *job = pointer;
    job->door->serve(job);
    contact_end(&job->contact);
    job_free(job);
}

static bool receive_job(struct job *job)
{
    struct sockaddr *from = (struct sockaddr *)&job->from;
    socklen_t from_len = sizeof(job->from);
    if (job->door->type == SOCK_STREAM) {
        job->contact.fd = accept4(job->socket, from, &from_len, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (job->contact.fd < 0 && (errno == EMFILE || errno == ENFILE))
            clock_sleep(ACCEPT_RETRY_DELAY);
        return job->contact.fd >= 0;
    }
    uint8_t *room = buffer_reserve(&job->datagram, DNS_DATAGRAM_LIMIT);
    ssize_t len = recvfrom(job->socket, room, DNS_DATAGRAM_LIMIT, 0, from, &from_len);
    buffer_commit(&job->datagram, MAX(len, 0));
    return len > 0;
}

/* The hub has checked that the source address is that of the link which it came by. */
static bool start_job(struct job *job)
{
    job->contact.link = LINK_NUMBER(ntohl(job->from.sin_addr.s_addr));
    if (!contact_begin(job->gateway->contacts, &job->contact))
        return false;
    if (thread_start(NULL, "net-contact", run_job, job, &(struct error){ 0 }) == 0)
        return true;
    contact_end(&job->contact);
    return false;
}

static void listen_at_doors(void *pointer)
{
    struct gateway *gateway = pointer;
    while (poll(gateway->fds, ARRAY_LEN(gateway->fds), -1) < 0 || !gateway->fds[STOP].revents) {
        for (size_t i = 0; i < ARRAY_LEN(doors); i++) {
            if (!gateway->fds[i].revents)
                continue;
            struct job *job = xmalloc(sizeof(*job));
            *job = (struct job){
                .contact = { .kind = doors[i].kind, .fd = -1, .port = doors[i].port },
                .gateway = gateway,
                .door = &doors[i],
                .socket = gateway->fds[i].fd,
            };
            if (!receive_job(job) || !start_job(job))
                job_free(job);
        }
    }
}

static int open_door(int hub, const struct door *door, struct error *err)
{
    AUTO_CLOSE int fd = namespace_socket(hub, AF_INET, door->type, err);
    if (fd < 0)
        return -1;
    struct sockaddr_in address = address_with_port(HUB_ADDRESS, door->port);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
    if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        (door->type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        return error_system(err, errno, "listen on port %u of the guests' gateway", door->port);
    return take_fd(&fd);
}

static int open_all(struct gateway *gateway, struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(doors); i++)
        if ((gateway->fds[i].fd = open_door(gateway->hub, &doors[i], err)) < 0)
            return -1;
    if ((gateway->fds[STOP].fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return error_system(err, errno, "open an eventfd");
    return thread_start(&gateway->listener, "net-gateway", listen_at_doors, gateway, err);
}

struct gateway *gateway_start(int hub, struct contacts *contacts, struct resolver *resolver,
                              struct error *err)
{
    struct gateway *gateway = xmalloc(sizeof(*gateway));
    *gateway = (struct gateway){ .hub = hub, .contacts = contacts, .resolver = resolver };
    for (size_t i = 0; i < ARRAY_LEN(gateway->fds); i++)
        gateway->fds[i] = (struct pollfd){ .fd = -1, .events = POLLIN };
    if (open_all(gateway, err) == 0)
        return gateway;
    gateway_free(gateway);
    return NULL;
}

void gateway_stop(struct gateway *gateway)
{
    eventfd_write(gateway->fds[STOP].fd, 1);
    pthread_join(gateway->listener, NULL);
}

void gateway_free(struct gateway *gateway)
{
    if (!gateway)
        return;
    for (size_t i = 0; i < ARRAY_LEN(gateway->fds); i++)
        close_fd(&gateway->fds[i].fd);
    free(gateway);
}
