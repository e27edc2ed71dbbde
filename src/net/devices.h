/* Network devices, addresses and routes, as requests in a batch. Devices go by their index. */
#pragma once

#include <net/ethernet.h>

#include "net/netlink.h"

struct veth_end {
    const char *name;
    int index; /* 0 lets the kernel choose */
    struct ether_addr mac;
};

struct ether_addr mac_parse(const char *text);

/* A pair with one end here and the other in a namespace. A name that is taken gives EEXIST. */
void devices_add_veth(struct batch *batch, const struct veth_end *here,
                      const struct veth_end *there, int namespace);

/* mac may be NULL, to keep it. */
void devices_bring_up(struct batch *batch, int index, unsigned mtu, const char *mac);
void devices_take_down(struct batch *batch, int index);
void devices_delete(struct batch *batch, int index);

/* These three replace what is there. */
void devices_set_address(struct batch *batch, int index, uint32_t address, unsigned prefix);

/* A permanent neighbour needs no ARP, and does not count against the host's limit on them. */
void devices_set_neighbour(struct batch *batch, int index, uint32_t address, struct ether_addr mac);

/* With a gateway of 0, the destination is on the link itself. */
void devices_set_route(struct batch *batch, int index, uint32_t destination, unsigned prefix,
                       uint32_t gateway);

/* Queues what the device sends beyond some bytes a second. With 0 it adds no request. */
void devices_limit_rate(struct batch *batch, int index, uint64_t rate);

/* Carries a batch out in the namespace that this thread is in, or in another. */
int devices_apply(struct batch *batch, struct error *err);
int devices_apply_in(int namespace, struct batch *batch, struct error *err);

/*
 * The end of a veth that came up first drops what it sends until a kernel worker has noticed its
 * peer. Since Linux 6.8, asking about the device does that work at once.
 */
int devices_await_peer(int index, struct error *err);

/* Calls visit, once or more, for each Ethernet device of the namespace that this thread is in. */
typedef void device_visitor(void *context, const struct veth_end *device);
int devices_list(device_visitor *visit, void *context, struct error *err);
