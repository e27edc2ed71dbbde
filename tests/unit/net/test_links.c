/*
 * Links against the real kernel. Each test runs in new network and mount namespaces with no way
 * out, and plays the guest by writing frames to a tap.
 */
#include "unit.h"

#include <fcntl.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#include <linux/if_tun.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/virtio_net.h>
#include <nftables/libnftables.h>

#include "base/clock.h"
#include "base/file.h"
#include "net/devices.h"
#include "net/diagnose.h"
#include "net/namespace.h"
#include "net/network.h"
#include "net/nftables.h"
#include "net/plan.h"

#define RUN_DIR "/tmp"
#define PATIENCE (30 * SECOND)

/* Addresses of the stand-in host, which the operator has listed or not. */
#define LISTED UINT32_C(0xc0000201)
#define UNLISTED UINT32_C(0xcb007101)
#define PORT 7000
#define TENANT "acme"

static struct error err;
static int host_socket = -1;

static void enter_closed_host(void)
{
    if (unshare(CLONE_NEWNET | CLONE_NEWNS) < 0) {
        print_message("this test needs root\n");
        skip();
    }
    assert_return_code(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    assert_return_code(mount("tmpfs", RUN_DIR, "tmpfs", 0, NULL), 0);
    AUTO_BATCH struct batch batch = { 0 };
    devices_bring_up(&batch, 1, 65536, NULL);
    devices_set_address(&batch, 1, LISTED, 32);
    devices_set_address(&batch, 1, UNLISTED, 32);
    assert_ok(devices_apply(&batch, &err));

    close_fd(&host_socket);
    host_socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in any = address_with_port(INADDR_ANY, PORT);
    assert_return_code(bind(host_socket, (struct sockaddr *)&any, sizeof(any)), 0);
}

static void set_exceptions(struct network *network, const char *entry)
{
    AUTO_BUFFER struct buffer list = { 0 };
    assert_ok(exception_parse(entry, &list, &err));
    assert_ok(network_set_exceptions(network, TENANT, &list, &err));
}

static struct network *open_network(void)
{
    struct network_options options = { RUN_DIR, true, "127.0.0.1", 1500 };
    struct network *network = network_open(&options, &err);
    if (!network)
        fail_msg("%s", err.message);
    set_exceptions(network, "192.0.2.1");
    return network;
}

static struct link *create_link(struct network *network, bool internet)
{
    struct link *link = link_create(network, &err);
    if (!link)
        fail_msg("%s", err.message);
    assert_ok(link_set_rules(link, &(struct egress){ internet, .tenant = TENANT }, &err));
    return link;
}

struct __attribute__((packed)) frame {
    struct virtio_net_hdr offloads;
    struct ether_header ethernet;
    struct iphdr ip;
    union {
        struct udphdr udp;
        struct icmphdr icmp;
    };
};

static uint16_t checksum(const uint8_t *bytes, size_t len)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < len; i += 2)
        sum += bytes[i] << 8 | bytes[i + 1];
    return htons(0xffff - sum % 0xffff);
}

static void send_frame(int tap, uint32_t from, uint32_t to)
{
    struct frame frame = {
        .ethernet.ether_type = htons(ETHERTYPE_IP),
        .ip = { .version = 4, .ihl = 5, .ttl = 64, .protocol = IPPROTO_UDP },
        .udp = { .source = htons(PORT), .dest = htons(PORT), .len = htons(sizeof(frame.udp)) },
    };
    frame.ip.tot_len = htons(sizeof(frame.ip) + sizeof(frame.udp));
    frame.ip.saddr = htonl(from);
    frame.ip.daddr = htonl(to);
    frame.ip.check = checksum((uint8_t *)&frame + offsetof(struct frame, ip), sizeof(frame.ip));
    struct ether_addr gateway = mac_parse(GATEWAY_MAC);
    memcpy(frame.ethernet.ether_dhost, &gateway, sizeof(gateway));
    assert_int_equal(write(tap, &frame, sizeof(frame)), sizeof(frame));
}

/* Sends a datagram, which either arrives at the host or is answered with a refusal. */
static bool reaches(int tap, uint32_t from, uint32_t to)
{
    send_frame(tap, from, to);
    struct pollfd fds[] = { { host_socket, POLLIN }, { tap, POLLIN } };
    assert_int_equal(poll(fds, 2, PATIENCE / MILLISECOND), 1);
    struct frame frame;
    if (fds[0].revents)
        return recv(host_socket, &frame, sizeof(frame), 0) == 0;
    assert_true(read(tap, &frame, sizeof(frame)) >= (ssize_t)sizeof(frame));
    assert_int_equal(frame.icmp.code, ICMP_PKT_FILTERED);
    return false;
}

static void run_nft(const char *script)
{
    struct nft_ctx *nft = nft_ctx_new(NFT_CTX_DEFAULT);
    assert_int_equal(nft_run_cmd_from_buffer(nft, script), 0);
    nft_ctx_free(nft);
}

static void run_nft_in(int namespace, const char *script)
{
    AUTO_RETURN int home = namespace_enter(namespace, &err);
    assert_ok(home);
    run_nft(script);
}

static int open_hub(void)
{
    return open(RUN_DIR "/net", O_RDONLY | O_CLOEXEC);
}

static int on_generation(const struct nlmsghdr *reply, void *out)
{
    assert_true(netlink_value(nftables_attribute(reply, NFTA_GEN_ID), out, sizeof(uint32_t)));
    return MNL_CB_OK;
}

static uint32_t transactions_in_hub(void)
{
    AUTO_CLOSE int hub = open_hub();
    AUTO_RETURN int home = namespace_enter(hub, &err);
    assert_ok(home);
    AUTO_CLOSE int fd = netlink_open(NETLINK_NETFILTER, &err);
    AUTO_BATCH struct batch batch = { 0 };
    nftables_request(&batch, NFT_MSG_GETGEN, 0, 0);
    uint32_t generation = 0;
    assert_ok(netlink_run(fd, &batch, on_generation, &generation, &err));
    return ntohl(generation);
}

static void only_a_change_of_rules_costs_a_transaction(void **state)
{
    enter_closed_host();
    struct network *network = open_network();
    uint32_t before = transactions_in_hub();
    struct link *link = link_create(network, &err);
    assert_non_null(link);
    assert_ok(link_set_rules(link, &(struct egress){ true, .tenant = "other" }, &err));
    assert_int_equal(transactions_in_hub(), before);
    assert_ok(link_set_rules(link, &(struct egress){ true, .tenant = TENANT }, &err));
    assert_true(reaches(link_tap(link), GUEST_ADDRESS, LISTED));
    assert_int_equal(transactions_in_hub(), before + 1);

    AUTO_JSON json_t *longest = json_array();
    for (uint32_t i = 0; i < EGRESS_ENTRY_LIMIT; i++)
        json_array_append_new(longest, json_string(ADDRESS_TEXT(LISTED + i)));
    for (int i = 0; i < 2; i++)
        assert_ok(link_set_rules(link, &(struct egress){ true, .deny = longest, .tenant = TENANT },
                                 &err));
    assert_false(reaches(link_tap(link), GUEST_ADDRESS, LISTED));
    assert_int_equal(transactions_in_hub(), before + 2);

    link_destroy(link);
    network_close(network);
    assert_int_equal(if_nametoindex(UPLINK_NAME_PREFIX "0"), 0);
    assert_int_equal(access(RUN_DIR "/net", F_OK), -1);
}

static void a_forged_source_gains_nothing(void **state)
{
    enter_closed_host();
    struct network *network = open_network();
    struct link *open = create_link(network, true), *closed = create_link(network, false);
    assert_false(reaches(link_tap(closed), GUEST_ADDRESS, LISTED));

    /* A packet that the link's NAT cannot track keeps its source. Here none is tracked. */
    AUTO_CLOSE int namespace = ioctl(link_tap(closed), TUNGETDEVNETNS);
    run_nft_in(namespace, "flush ruleset");
    uint32_t neighbour = LINK_ADDRESS(link_number(open));
    send_frame(link_tap(closed), neighbour, LISTED);
    assert_true(reaches(link_tap(open), GUEST_ADDRESS, LISTED));
    assert_int_equal(fd_wait(host_socket, POLLIN, 0), 0);

    /* It was the hub's check that stopped it. */
    AUTO_CLOSE int hub = open_hub();
    run_nft_in(hub, "flush chain inet ramet arrive");
    assert_true(reaches(link_tap(closed), neighbour, LISTED));

    assert_false(reaches(link_tap(open), GUEST_ADDRESS, LINK_ADDRESS(link_number(closed))));
    link_destroy(open);
    link_destroy(closed);
    network_close(network);
}

static void a_link_does_not_speak_ipv6(void **state)
{
    enter_closed_host();
    struct network *network = open_network();
    struct link *link = create_link(network, true);
    {
        AUTO_CLOSE int namespace = ioctl(link_tap(link), TUNGETDEVNETNS);
        AUTO_RETURN int home = namespace_enter(namespace, &err);
        assert_ok(home);
        AUTO_BUFFER struct buffer off = { 0 };
        if (file_read(AT_FDCWD, "/proc/sys/net/ipv6/conf/tap0/disable_ipv6", KiB, &off, &err) == 0)
            assert_string_equal(buffer_text(&off), "1\n");
        else
            assert_int_equal(access("/proc/sys/net/ipv6", F_OK), -1);
    }
    link_destroy(link);
    network_close(network);
}

static void flushing_the_hosts_firewall_opens_nothing(void **state)
{
    enter_closed_host();
    struct network *network = open_network();
    struct link *open = create_link(network, true), *closed = create_link(network, false);
    run_nft("flush ruleset");
    assert_true(reaches(link_tap(open), GUEST_ADDRESS, LISTED));
    assert_false(reaches(link_tap(open), GUEST_ADDRESS, UNLISTED));
    assert_false(reaches(link_tap(closed), GUEST_ADDRESS, LISTED));
    link_destroy(open);
    link_destroy(closed);
    network_close(network);
}

static void the_next_server_adopts_some_links_and_sweeps_the_rest(void **state)
{
    enter_closed_host();
    struct network *network = open_network();
    struct link *kept = create_link(network, false), *stray = create_link(network, false);
    unsigned kept_number = link_number(kept), stray_number = link_number(stray);
    AUTO_CLOSE int kept_tap = dup(link_tap(kept));
    AUTO_CLOSE int stray_tap = dup(link_tap(stray));
    link_detach(kept);
    link_detach(stray);
    network_close(network);
    assert_false(reaches(kept_tap, GUEST_ADDRESS, LISTED));

    network = open_network();
    assert_false(reaches(kept_tap, GUEST_ADDRESS, LISTED));
    assert_non_null(kept = link_adopt(network, kept_number, &err));
    assert_null(link_adopt(network, kept_number, &err));
    assert_ok(link_set_rules(kept, &(struct egress){ true, .tenant = TENANT }, &err));
    assert_true(reaches(kept_tap, GUEST_ADDRESS, LISTED));
    network_sweep(network);
    link_detach(kept);
    network_close(network);

    /* The next holder of the swept number must not meet its rules. */
    network = open_network();
    assert_null(link_adopt(network, stray_number, &err));
    struct link *fresh = create_link(network, true);
    assert_int_equal(link_number(fresh), stray_number);
    assert_true(reaches(link_tap(fresh), GUEST_ADDRESS, LISTED));
    link_destroy(fresh);
    network_close(network);

    assert_ok(network_remove(RUN_DIR, &err));
    assert_int_equal(if_nametoindex(UPLINK_NAME_PREFIX "0"), 0);
}

static void exceptions_are_one_tenants_and_change_under_its_links(void **state)
{
    enter_closed_host();
    struct network *network = open_network();
    struct link *own = create_link(network, true), *other = create_link(network, true);
    unsigned number = link_number(own);
    AUTO_CLOSE int tap = dup(link_tap(own));
    assert_ok(link_set_rules(other, &(struct egress){ true, .tenant = "other" }, &err));
    assert_true(reaches(tap, GUEST_ADDRESS, LISTED));
    assert_false(reaches(link_tap(other), GUEST_ADDRESS, LISTED));

    set_exceptions(network, "203.0.113.0/24");
    assert_false(reaches(tap, GUEST_ADDRESS, LISTED));
    set_exceptions(network, "192.0.2.1:7001");
    assert_false(reaches(tap, GUEST_ADDRESS, LISTED));
    set_exceptions(network, "192.0.2.0/25");
    assert_true(reaches(tap, GUEST_ADDRESS, LISTED));
    set_exceptions(network, "203.0.113.1:7000");
    link_destroy(other);
    link_detach(own);
    network_close(network);
    assert_true(reaches(tap, GUEST_ADDRESS, UNLISTED));

    /* The next server lists another, and must find this one to take it away. */
    network = open_network();
    assert_non_null(own = link_adopt(network, number, &err));
    assert_ok(link_set_rules(own, &(struct egress){ true, .tenant = TENANT }, &err));
    assert_false(reaches(tap, GUEST_ADDRESS, UNLISTED));
    assert_true(reaches(tap, GUEST_ADDRESS, LISTED));
    link_destroy(own);
    network_close(network);
}

static void a_firewall_that_drops_forwarding_is_noticed(void **state)
{
    enter_closed_host();
    struct network *network = open_network();
    run_nft("table ip filter { chain INPUT { type filter hook input priority 0; policy drop; }; }");
    assert_ok(diagnose_forwarding(&err));
    run_nft("add chain ip filter FORWARD { type filter hook forward priority 0; policy drop; }");
    assert_fails(diagnose_forwarding(&err), "iptables -I FORWARD -i ramet+ -j ACCEPT");
    run_nft("add rule ip filter FORWARD iifname \"ramet*\" accept");
    assert_ok(diagnose_forwarding(&err));
    network_close(network);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_change_of_rules_costs_a_transaction),
        cmocka_unit_test(a_forged_source_gains_nothing),
        cmocka_unit_test(a_link_does_not_speak_ipv6),
        cmocka_unit_test(flushing_the_hosts_firewall_opens_nothing),
        cmocka_unit_test(the_next_server_adopts_some_links_and_sweeps_the_rest),
        cmocka_unit_test(exceptions_are_one_tenants_and_change_under_its_links),
        cmocka_unit_test(a_firewall_that_drops_forwarding_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
