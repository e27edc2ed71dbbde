/* The hub's chain `refuse` copies the head of each packet to a netfilter log (net/ruleset.c). */
#include "net/tripwire.h"

#include <errno.h>
#include <netinet/ip.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/thread.h"
#include "net/namespace.h"
#include "net/netlink.h"
#include "net/plan.h"
#include "net/ruleset.h"

#define HEAD_SIZE 64 /* the longest IP header, and the ports */
#define BATCH_LIMIT (16 * KiB)

struct tripwire {
    struct contacts *contacts;
    int log;
    int stop;
    pthread_t thread;
};

static const char *protocol_name(uint8_t protocol)
{
    return protocol == IPPROTO_TCP    ? "tcp"
           : protocol == IPPROTO_UDP  ? "udp"
           : protocol == IPPROTO_ICMP ? "icmp"
                                      : "ip";
}

static int hear_packet(const struct nlmsghdr *message, void *contacts)
{
    const struct nlattr *copy = netlink_attribute(message, sizeof(struct nfgenmsg), NFULA_PAYLOAD);
    if (!copy)
        return MNL_CB_OK;
    union {
        struct iphdr ip;
        uint16_t halves[HEAD_SIZE / 2];
    } head = { .halves = { 0 } };
    memcpy(&head, mnl_attr_get_payload(copy), MIN(mnl_attr_get_payload_len(copy), sizeof(head)));

    /* The relay's own connections bear the address of the link that they are for as their mark. */
    uint32_t source = head.ip.saddr;
    if (LINK_NUMBER(ntohl(source)) >= LINK_LIMIT)
        netlink_value(netlink_attribute(message, sizeof(struct nfgenmsg), NFULA_MARK), &source,
                      sizeof(source));
    bool has_ports = head.ip.protocol == IPPROTO_TCP || head.ip.protocol == IPPROTO_UDP;
    struct packet packet = {
        .protocol = protocol_name(head.ip.protocol),
        .address = ntohl(head.ip.daddr),
        .port = has_ports ? ntohs(head.halves[2 * head.ip.ihl + 1]) : 0,
        .relayed = source != head.ip.saddr,
    };
    contacts_report_packet(contacts, LINK_NUMBER(ntohl(source)), &packet);
    return MNL_CB_OK;
}

static void listen_to_log(void *pointer)
{
    struct tripwire *tripwire = pointer;
    AUTO_FREE void *batch = xmalloc(BATCH_LIMIT);
    struct pollfd fds[] = { { tripwire->stop, POLLIN }, { tripwire->log, POLLIN } };
    while (poll(fds, ARRAY_LEN(fds), -1) < 0 || !fds[0].revents) {
        ssize_t len = recv(tripwire->log, batch, BATCH_LIMIT, 0);
        if (len > 0)
            mnl_cb_run(batch, len, 0, 0, hear_packet, tripwire->contacts);
    }
}

static int subscribe(struct tripwire *tripwire, int hub, struct error *err)
{
    AUTO_RETURN int home = namespace_enter(hub, err);
    if (home < 0 || (tripwire->log = netlink_open(NETLINK_NETFILTER, err)) < 0)
        return -1;
    AUTO_BATCH struct batch batch = { 0 };
    struct nfgenmsg header = { .version = NFNETLINK_V0, .res_id = htons(REFUSAL_LOG_GROUP) };
    struct nlmsghdr *request =
        batch_add(&batch, NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG, 0, &header, sizeof(header));
    struct nfulnl_msg_config_mode mode = { htonl(HEAD_SIZE), NFULNL_COPY_PACKET };
    mnl_attr_put_u8(request, NFULA_CFG_CMD, NFULNL_CFG_CMD_BIND);
    mnl_attr_put(request, NFULA_CFG_MODE, sizeof(mode), &mode);
    mnl_attr_put_u32(request, NFULA_CFG_QTHRESH, htonl(1));
    if (netlink_run(tripwire->log, &batch, NULL, NULL, err) < 0)
        return error_wrap(err, "listen for refused packets, which needs nfnetlink_log");
    return 0;
}

static void tripwire_free(struct tripwire *tripwire)
{
    close_fd(&tripwire->log);
    close_fd(&tripwire->stop);
    free(tripwire);
}

struct tripwire *tripwire_open(int hub, struct contacts *contacts, struct error *err)
{
    struct tripwire *tripwire = xmalloc(sizeof(*tripwire));
    *tripwire = (struct tripwire){ contacts, -1, eventfd(0, EFD_CLOEXEC) };
    if (tripwire->stop < 0)
        error_fill_system(err, errno, "open an eventfd");
    else if (subscribe(tripwire, hub, err) == 0 &&
             thread_start(&tripwire->thread, "net-tripwire", listen_to_log, tripwire, err) == 0)
        return tripwire;
    tripwire_free(tripwire);
    return NULL;
}

void tripwire_close(struct tripwire *tripwire)
{
    if (!tripwire)
        return;
    eventfd_write(tripwire->stop, 1);
    pthread_join(tripwire->thread, NULL);
    tripwire_free(tripwire);
}
