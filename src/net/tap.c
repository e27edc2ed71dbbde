#include "net/tap.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include <linux/if_tun.h>

#include "base/file.h"
#include "net/devices.h"
#include "net/namespace.h"
#include "net/nftables.h"
#include "net/plan.h"

#define VETH_INDEX 100

/* A veth has only two ends, so all can have the same pair of addresses. */
#define VETH_MAC_AT_HUB GATEWAY_MAC
#define VETH_MAC_AT_TAP GUEST_MAC

static int open_tap(struct error *err)
{
    struct ifreq request = { .ifr_name = TAP_NAME,
                             .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
    AUTO_CLOSE int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0)
        return error_system(err, errno, "create a tap with /dev/net/tun (try `modprobe tun`)");
    return take_fd(&fd);
}

/* Every tap is the same gateway to its guest, so a guest restored on another notices nothing. */
static int configure_own_side(int hub, unsigned link, unsigned mtu, uint64_t rate,
                              struct error *err)
{
    AUTO_BATCH struct batch batch = { 0 };
    int tap = (int)if_nametoindex(TAP_NAME);
    devices_bring_up(&batch, tap, mtu, GATEWAY_MAC);
    devices_set_address(&batch, tap, GUEST_GATEWAY, GUEST_PREFIX);
    devices_set_neighbour(&batch, tap, GUEST_ADDRESS, mac_parse(GUEST_MAC));

    char name[IFNAMSIZ];
    snprintf(name, sizeof(name), "link%u", link);
    struct veth_end here = { "hub", VETH_INDEX, mac_parse(VETH_MAC_AT_TAP) };
    struct veth_end in_hub = { name, LINK_INDEX(link), mac_parse(VETH_MAC_AT_HUB) };
    devices_add_veth(&batch, &here, &in_hub, hub);
    devices_bring_up(&batch, VETH_INDEX, mtu, NULL);
    devices_set_address(&batch, VETH_INDEX, LINK_ADDRESS(link), 32);
    devices_set_neighbour(&batch, VETH_INDEX, HUB_ADDRESS, in_hub.mac);
    devices_set_route(&batch, VETH_INDEX, 0, 0, HUB_ADDRESS);
    devices_limit_rate(&batch, VETH_INDEX, rate);
    return devices_apply(&batch, err);
}

static int configure_hub_side(int hub, unsigned link, unsigned mtu, uint64_t rate,
                              struct error *err)
{
    AUTO_BATCH struct batch batch = { 0 };
    devices_bring_up(&batch, LINK_INDEX(link), mtu, NULL);
    devices_set_neighbour(&batch, LINK_INDEX(link), LINK_ADDRESS(link), mac_parse(VETH_MAC_AT_TAP));
    devices_set_route(&batch, LINK_INDEX(link), LINK_ADDRESS(link), 32, 0);
    devices_limit_rate(&batch, LINK_INDEX(link), rate);
    return devices_apply_in(hub, &batch, err);
}

int tap_create(int hub, unsigned link, unsigned mtu, const struct link_limits *limits,
               struct tap *out, struct error *err)
{
    *out = (struct tap){ .fd = -1, .netfilter = -1 };
    AUTO_RETURN int home = namespace_enter_new(err);
    if (home < 0 || namespace_make_router(err) < 0 || (out->fd = open_tap(err)) < 0 ||
        (out->netfilter = netlink_open(NETLINK_NETFILTER, err)) < 0 ||
        nftables_make_link_table(out->netfilter, limits->flows, limits->flow_rate, err) < 0 ||
        configure_own_side(hub, link, mtu, limits->rate, err) < 0 ||
        configure_hub_side(hub, link, mtu, limits->rate, err) < 0)
        return -1;
    return devices_await_peer(VETH_INDEX, err);
}

int tap_open_namespace(const struct tap *tap, struct error *err)
{
    int namespace = ioctl(tap->fd, TUNGETDEVNETNS);
    return namespace < 0 ? error_system(err, errno, "open a tap's namespace") : namespace;
}

int tap_yield(struct tap *tap, uid_t user, struct error *err)
{
    if (ioctl(tap->fd, TUNSETOWNER, (long)user) < 0 || ioctl(tap->fd, TUNSETPERSIST, 1L) < 0)
        return error_system(err, errno, "hand a tap over");
    close_fd(&tap->fd);
    return 0;
}

void tap_close(struct tap *tap)
{
    close_fd(&tap->fd);
    close_fd(&tap->netfilter);
}
