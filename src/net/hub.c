#include "net/hub.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <linux/nsfs.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "net/devices.h"
#include "net/guard.h"
#include "net/namespace.h"
#include "net/nftables.h"
#include "net/plan.h"
#include "net/ruleset.h"

#define LOOPBACK_INDEX 1
#define LOOPBACK_MTU 65536
#define IP_FORWARD "/proc/sys/net/ipv4/ip_forward"

/* The host's end. */
struct uplink {
    struct ether_addr mac; /* made from the hub's identity, which is how it is found again */
    int index;             /* 0 if there is none */
    unsigned number;
    char name[IFNAMSIZ];
};

/* Gives -1 unless a namespace is mounted there. */
static int open_mounted(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && ioctl(fd, NS_GET_NSTYPE) == CLONE_NEWNET ? take_fd(&fd) : -1;
}

static int mount_new(const char *path, struct error *err)
{
    AUTO_CLOSE int mount_point = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (mount_point < 0)
        return error_system(err, errno, "create %s", path);
    AUTO_RETURN int home = namespace_enter_new(err);
    if (home < 0 || namespace_make_router(err) < 0)
        return -1;
    if (mount(NAMESPACE_OF_THREAD, path, NULL, MS_BIND, NULL) < 0)
        return error_system(err, errno, "mount a network namespace on %s", path);
    int hub = open_mounted(path);
    return hub < 0 ? error_system(err, errno, "open %s", path) : hub;
}

static void match_uplink(void *context, const struct veth_end *device)
{
    struct uplink *uplink = context;
    const char *digits = text_after(device->name, UPLINK_NAME_PREFIX);
    uint64_t number;
    if (digits && text_to_u64(digits, UPLINK_LIMIT - 1, &number) &&
        memcmp(&device->mac, &uplink->mac, sizeof(uplink->mac)) == 0) {
        uplink->index = device->index;
        uplink->number = number;
        TEXT_COPY(uplink->name, device->name);
    }
}

static int find_uplink(int hub, struct uplink *out, struct error *err)
{
    struct stat status;
    if (fstat(hub, &status) < 0)
        return error_system(err, errno, "identify the hub");
    *out = (struct uplink){ .mac = mac_parse(GATEWAY_MAC) };
    uint32_t identity = status.st_ino;
    memcpy(out->mac.ether_addr_octet + ETH_ALEN - sizeof(identity), &identity, sizeof(identity));
    return devices_list(match_uplink, out, err);
}

/* One is left if the last server ran in another network namespace than this. */
static int delete_stray_uplink(int hub, struct error *err)
{
    AUTO_RETURN int home = namespace_enter(hub, err);
    if (home < 0)
        return -1;
    int index = (int)if_nametoindex(HUB_UPLINK_NAME);
    if (index == 0)
        return 0;
    AUTO_BATCH struct batch batch = { 0 };
    devices_delete(&batch, index);
    return devices_apply(&batch, err);
}

/* To create the device is to claim its number, so servers need no other lock between them. */
static int create_uplink(int hub, struct uplink *uplink, struct error *err)
{
    if (delete_stray_uplink(hub, err) < 0)
        return -1;
    for (unsigned number = 0; number < UPLINK_LIMIT; number++) {
        char name[IFNAMSIZ];
        snprintf(name, sizeof(name), UPLINK_NAME_PREFIX "%u", number);
        struct veth_end on_host = { .name = name, .mac = uplink->mac };
        struct veth_end in_hub = { .name = HUB_UPLINK_NAME, .mac = mac_parse(GATEWAY_MAC) };
        AUTO_BATCH struct batch batch = { 0 };
        devices_add_veth(&batch, &on_host, &in_hub, hub);
        if (devices_apply(&batch, err) == 0)
            return find_uplink(hub, uplink, err);
        if (err->errnum != EEXIST)
            return error_wrap(err, "create the veth device %s", name);
    }
    return error_set(err, ERROR_EXHAUSTED, "%d servers share this host already", UPLINK_LIMIT);
}

static int configure_hub(int hub, const struct uplink *uplink, const char *guard,
                         const struct hub_options *options, struct error *err)
{
    AUTO_RETURN int home = namespace_enter(hub, err);
    if (home < 0 || ruleset_load_hub(guard, uplink->number, options->allow_by_default, err) < 0)
        return -1;
    int index = (int)if_nametoindex(HUB_UPLINK_NAME);
    uint32_t host = UPLINK_HOST_ADDRESS(uplink->number);
    AUTO_BATCH struct batch batch = { 0 };
    devices_bring_up(&batch, LOOPBACK_INDEX, LOOPBACK_MTU, NULL);
    devices_set_address(&batch, LOOPBACK_INDEX, HUB_ADDRESS, 32);
    devices_bring_up(&batch, index, options->mtu, NULL);
    devices_set_address(&batch, index, UPLINK_HUB_ADDRESS(uplink->number), 31);
    devices_set_neighbour(&batch, index, host, uplink->mac);
    devices_set_route(&batch, index, 0, 0, host);
    return devices_apply(&batch, err);
}

static int enable_forwarding(struct error *err)
{
    AUTO_BUFFER struct buffer value = { 0 };
    if (file_read(AT_FDCWD, IP_FORWARD, KiB, &value, err) < 0)
        return -1;
    if (buffer_text(&value)[0] != '0')
        return 0;
    log_info("turning net.ipv4.ip_forward on, for the sandboxes' traffic");
    return file_write_text(AT_FDCWD, IP_FORWARD, "1", err);
}

static int configure_host(const struct uplink *uplink, const char *guard, unsigned mtu,
                          struct error *err)
{
    if (ruleset_load_host(guard, uplink->number, err) < 0 || enable_forwarding(err) < 0)
        return -1;
    AUTO_BATCH struct batch batch = { 0 };
    devices_bring_up(&batch, uplink->index, mtu, NULL);
    devices_set_address(&batch, uplink->index, UPLINK_HOST_ADDRESS(uplink->number), 31);
    devices_set_neighbour(&batch, uplink->index, UPLINK_HUB_ADDRESS(uplink->number),
                          mac_parse(GATEWAY_MAC));
    devices_set_route(&batch, uplink->index, UPLINK_ENVOY_ADDRESS(uplink->number), 32,
                      UPLINK_HUB_ADDRESS(uplink->number));
    return devices_apply(&batch, err);
}

static int await_host(int hub, struct error *err)
{
    AUTO_RETURN int home = namespace_enter(hub, err);
    return home < 0 ? -1 : devices_await_peer((int)if_nametoindex(HUB_UPLINK_NAME), err);
}

int hub_open(const struct hub_options *options, struct error *err)
{
    AUTO_BUFFER struct buffer guard = { 0 };
    if (guard_write(&guard, err) < 0)
        return -1;

    AUTO_CLOSE int hub = open_mounted(options->path);
    bool is_new = hub < 0;
    if (is_new)
        hub = mount_new(options->path, err);

    /* On each side the rules are in place before the uplink comes up. */
    struct uplink uplink;
    if (hub >= 0 && find_uplink(hub, &uplink, err) == 0 &&
        (uplink.index || create_uplink(hub, &uplink, err) == 0) &&
        configure_hub(hub, &uplink, buffer_text(&guard), options, err) == 0 &&
        configure_host(&uplink, buffer_text(&guard), options->mtu, err) == 0 &&
        await_host(hub, err) == 0)
        return take_fd(&hub);

    if (is_new)
        hub_remove(options->path, &(struct error){ 0 });
    return -1;
}

/* The table guards the host until the device is down, and the name is ours until it is gone. */
static int remove_uplink(const struct uplink *uplink, struct error *err)
{
    AUTO_BATCH struct batch down = { 0 };
    AUTO_BATCH struct batch deletion = { 0 };
    devices_take_down(&down, uplink->index);
    devices_delete(&deletion, uplink->index);
    AUTO_CLOSE int netfilter = netlink_open(NETLINK_NETFILTER, err);
    if (netfilter < 0 || devices_apply(&down, err) < 0 ||
        nftables_delete_table(netfilter, uplink->name, err) < 0 ||
        devices_apply(&deletion, err) < 0)
        return error_wrap(err, "remove %s", uplink->name);
    return 0;
}

int hub_remove(const char *path, struct error *err)
{
    AUTO_CLOSE int hub = open_mounted(path);
    if (hub >= 0) {
        struct uplink uplink;
        if (find_uplink(hub, &uplink, err) < 0 || (uplink.index && remove_uplink(&uplink, err) < 0))
            return -1;
        if (umount2(path, MNT_DETACH) < 0)
            return error_system(err, errno, "unmount %s", path);
    }
    return remove_tree(path, err);
}
