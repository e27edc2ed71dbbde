/*
 * The few nftables requests that are made while the server runs, as raw netlink. libnftables is
 * not for that: it is not thread-safe, exits when it cannot open a socket, and waits with select(),
 * which aborts on a descriptor past 1023.
 *
 * Closing a socket after a transaction waits for an RCU grace period, so callers keep theirs.
 */
#pragma once

#include "net/netlink.h"

#define OWN_TABLE "ramet" /* in the namespaces that are Ramet's alone */

/* A set's element; a map's has a value too. All in host byte order. */
struct element {
    uint32_t key[3];
    size_t key_len; /* in addresses */
    uint32_t value; /* 0 for none */
};

/* Between these two, requests take effect all at once or not at all. */
void nftables_begin(struct batch *batch);
int nftables_commit(int fd, struct batch *batch, struct error *err);

/* The sets are in the inet table OWN_TABLE. */
typedef void element_request(struct batch *batch, const char *set, const struct element *element);
element_request nftables_add_element, nftables_delete_element;

typedef void element_visitor(void *context, const struct element *element);
int nftables_list_elements(int fd, const char *set, element_visitor *visit, void *context,
                           struct error *err);

/*
 * Makes a table that masquerades every packet that leaves the socket's namespace, and drops the
 * first packet of a flow past so many at one time, or so many new ones a second. 0 is no limit.
 */
int nftables_make_link_table(int fd, unsigned flows, unsigned flow_rate, struct error *err);

/* Deletes an inet table, if it is there. */
int nftables_delete_table(int fd, const char *name, struct error *err);

/* Starts any other request: an NFT_MSG_ type, for an NFPROTO_ family. */
struct nlmsghdr *nftables_request(struct batch *batch, uint16_t type, uint8_t family,
                                  uint16_t flags);
const struct nlattr *nftables_attribute(const struct nlmsghdr *reply, uint16_t type);
