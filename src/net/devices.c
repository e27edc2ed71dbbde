#include "net/devices.h"

#include <arpa/inet.h>
#include <errno.h>
#include <net/if.h>
#include <netinet/ether.h>

#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>

#include "base/file.h"
#include "net/namespace.h"

#define CREATE_OR_REPLACE (NLM_F_CREATE | NLM_F_REPLACE)
#define LIST_ATTEMPTS 20

/* Under a limit on bytes a packet counts as at least this many, which limits packets too. */
#define LEAST_PACKET_SIZE 256
#define LEAST_BURST (256 * KiB)
#define BURSTS_PER_SECOND 20

struct ether_addr mac_parse(const char *text)
{
    struct ether_addr mac = { 0 };
    ether_aton_r(text, &mac);
    return mac;
}

static struct nlmsghdr *add_device_request(struct batch *batch, uint16_t type, uint16_t flags,
                                           struct ifinfomsg device)
{
    return batch_add(batch, type, flags, &device, sizeof(device));
}

static void put_end(struct nlmsghdr *request, const struct veth_end *end)
{
    mnl_attr_put_strz(request, IFLA_IFNAME, end->name);
    mnl_attr_put(request, IFLA_ADDRESS, sizeof(end->mac), &end->mac);
    /* Else each end gets queues for every CPU. */
    mnl_attr_put_u32(request, IFLA_NUM_TX_QUEUES, 1);
    mnl_attr_put_u32(request, IFLA_NUM_RX_QUEUES, 1);
}

void devices_add_veth(struct batch *batch, const struct veth_end *here,
                      const struct veth_end *there, int namespace)
{
    struct nlmsghdr *request = add_device_request(batch, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL,
                                                  (struct ifinfomsg){ .ifi_index = here->index });
    put_end(request, here);
    struct nlattr *info = mnl_attr_nest_start(request, IFLA_LINKINFO);
    mnl_attr_put_strz(request, IFLA_INFO_KIND, "veth");
    struct nlattr *data = mnl_attr_nest_start(request, IFLA_INFO_DATA);
    struct nlattr *peer = mnl_attr_nest_start(request, VETH_INFO_PEER);
    struct ifinfomsg *device = mnl_nlmsg_put_extra_header(request, sizeof(*device));
    device->ifi_index = there->index;
    put_end(request, there);
    mnl_attr_put_u32(request, IFLA_NET_NS_FD, namespace);
    mnl_attr_nest_end(request, peer);
    mnl_attr_nest_end(request, data);
    mnl_attr_nest_end(request, info);
}

void devices_bring_up(struct batch *batch, int index, unsigned mtu, const char *mac)
{
    struct ifinfomsg device = { .ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP };
    struct nlmsghdr *request = add_device_request(batch, RTM_SETLINK, 0, device);
    mnl_attr_put_u32(request, IFLA_MTU, mtu);
    if (mac) {
        struct ether_addr bytes = mac_parse(mac);
        mnl_attr_put(request, IFLA_ADDRESS, sizeof(bytes), &bytes);
    }
}

void devices_take_down(struct batch *batch, int index)
{
    add_device_request(batch, RTM_SETLINK, 0,
                       (struct ifinfomsg){ .ifi_index = index, .ifi_change = IFF_UP });
}

void devices_delete(struct batch *batch, int index)
{
    add_device_request(batch, RTM_DELLINK, 0, (struct ifinfomsg){ .ifi_index = index });
}

void devices_set_address(struct batch *batch, int index, uint32_t address, unsigned prefix)
{
    struct ifaddrmsg header = {
        .ifa_family = AF_INET,
        .ifa_prefixlen = prefix,
        .ifa_index = index,
    };
    struct nlmsghdr *request =
        batch_add(batch, RTM_NEWADDR, CREATE_OR_REPLACE, &header, sizeof(header));
    mnl_attr_put_u32(request, IFA_LOCAL, htonl(address));
}

void devices_set_neighbour(struct batch *batch, int index, uint32_t address, struct ether_addr mac)
{
    struct ndmsg header = { .ndm_family = AF_INET,
                            .ndm_ifindex = index,
                            .ndm_state = NUD_PERMANENT };
    struct nlmsghdr *request =
        batch_add(batch, RTM_NEWNEIGH, CREATE_OR_REPLACE, &header, sizeof(header));
    mnl_attr_put_u32(request, NDA_DST, htonl(address));
    mnl_attr_put(request, NDA_LLADDR, sizeof(mac), &mac);
}

void devices_set_route(struct batch *batch, int index, uint32_t destination, unsigned prefix,
                       uint32_t gateway)
{
    struct rtmsg header = {
        .rtm_family = AF_INET,
        .rtm_dst_len = prefix,
        .rtm_table = RT_TABLE_MAIN,
        .rtm_protocol = RTPROT_STATIC,
        .rtm_scope = gateway ? RT_SCOPE_UNIVERSE : RT_SCOPE_LINK,
        .rtm_type = RTN_UNICAST,
        .rtm_flags = gateway ? RTNH_F_ONLINK : 0,
    };
    struct nlmsghdr *request =
        batch_add(batch, RTM_NEWROUTE, CREATE_OR_REPLACE, &header, sizeof(header));
    mnl_attr_put_u32(request, RTA_DST, htonl(destination));
    mnl_attr_put_u32(request, RTA_OIF, index);
    if (gateway)
        mnl_attr_put_u32(request, RTA_GATEWAY, htonl(gateway));
}

void devices_limit_rate(struct batch *batch, int index, uint64_t rate)
{
    if (rate == 0)
        return;
    uint32_t burst = MIN(MAX(rate / BURSTS_PER_SECOND, LEAST_BURST), UINT32_MAX);
    struct tc_tbf_qopt bucket = {
        .rate = { .linklayer = TC_LINKLAYER_ETHERNET,
                  .mpu = LEAST_PACKET_SIZE,
                  .rate = MIN(rate, UINT32_MAX) },
        .limit = burst,
    };
    struct tcmsg header = { .tcm_ifindex = index, .tcm_parent = TC_H_ROOT };
    struct nlmsghdr *request =
        batch_add(batch, RTM_NEWQDISC, CREATE_OR_REPLACE, &header, sizeof(header));
    mnl_attr_put_strz(request, TCA_KIND, "tbf");
    struct nlattr *options = mnl_attr_nest_start(request, TCA_OPTIONS);
    mnl_attr_put(request, TCA_TBF_PARMS, sizeof(bucket), &bucket);
    mnl_attr_put_u64(request, TCA_TBF_RATE64, rate);
    mnl_attr_put_u32(request, TCA_TBF_BURST, burst);
    mnl_attr_nest_end(request, options);
}

static int run(struct batch *batch, mnl_cb_t on_reply, void *context, struct error *err)
{
    AUTO_CLOSE int fd = netlink_open(NETLINK_ROUTE, err);
    return fd < 0 ? -1 : netlink_run(fd, batch, on_reply, context, err);
}

int devices_apply(struct batch *batch, struct error *err)
{
    return run(batch, NULL, NULL, err);
}

int devices_apply_in(int namespace, struct batch *batch, struct error *err)
{
    AUTO_RETURN int home = namespace_enter(namespace, err);
    return home < 0 ? -1 : devices_apply(batch, err);
}

int devices_await_peer(int index, struct error *err)
{
    AUTO_BATCH struct batch batch = { 0 };
    add_device_request(&batch, RTM_GETLINK, 0, (struct ifinfomsg){ .ifi_index = index });
    return devices_apply(&batch, err);
}

struct listing {
    device_visitor *visit;
    void *context;
};

static int on_device(const struct nlmsghdr *reply, void *pointer)
{
    const struct listing *listing = pointer;
    const struct ifinfomsg *header = mnl_nlmsg_get_payload(reply);
    const struct nlattr *name = netlink_attribute(reply, sizeof(*header), IFLA_IFNAME);
    const struct nlattr *mac = netlink_attribute(reply, sizeof(*header), IFLA_ADDRESS);
    struct veth_end device = { .index = header->ifi_index };
    if (name && netlink_value(mac, &device.mac, sizeof(device.mac))) {
        device.name = mnl_attr_get_str(name);
        listing->visit(listing->context, &device);
    }
    return MNL_CB_OK;
}

int devices_list(device_visitor *visit, void *context, struct error *err)
{
    AUTO_BATCH struct batch batch = { 0 };
    add_device_request(&batch, RTM_GETLINK, NLM_F_DUMP, (struct ifinfomsg){ 0 });
    struct listing listing = { visit, context };
    /* A device that comes or goes meanwhile interrupts the list. */
    for (int attempt = 1; run(&batch, on_device, &listing, err) < 0; attempt++)
        if (err->errnum != EINTR || attempt == LIST_ATTEMPTS)
            return error_wrap(err, "list the network devices");
    return 0;
}
