/* Netlink requests, gathered in a buffer and sent in one call. */
#pragma once

#include <libmnl/libmnl.h>

#include "base/buffer.h"
#include "base/error.h"

/* Zeroed means empty. */
struct batch {
    struct buffer bytes;
    struct nlmsghdr *last; /* being written, and not yet counted in bytes */
};

void batch_free(struct batch *batch);

#define AUTO_BATCH __attribute__((cleanup(batch_free)))

/* Starts a request with its family's header. Up to 1 KiB of attributes may be put in it. */
struct nlmsghdr *batch_add(struct batch *batch, uint16_t type, uint16_t flags, const void *header,
                           size_t header_len);

/* A socket in the namespace that this thread is in. */
int netlink_open(int protocol, struct error *err);

/*
 * Sends the batch and passes each reply to on_reply, which may be NULL. Fails with the first
 * refusal, in err->errnum. It never waits, since the kernel works within the calls themselves.
 */
int netlink_run(int fd, struct batch *batch, mnl_cb_t on_reply, void *context, struct error *err);

/* These give NULL for what is missing, and netlink_nested() takes NULL too. */
const struct nlattr *netlink_attribute(const struct nlmsghdr *message, size_t header_len,
                                       uint16_t type);
const struct nlattr *netlink_nested(const struct nlattr *nest, uint16_t type);

/* Copies a value of exactly that length. */
bool netlink_value(const struct nlattr *attribute, void *out, size_t len);
