#include "net/netlink.h"

#include <errno.h>
#include <string.h>

#include "base/memory.h"

#define REQUEST_LIMIT (2 * KiB)
#define REPLY_LIMIT (32 * KiB)
#define SEND_BUFFER_SIZE (8 * MiB) /* a transaction must fit whole */

void batch_free(struct batch *batch)
{
    buffer_free(&batch->bytes);
    batch->last = NULL;
}

static void finish_last(struct batch *batch)
{
    if (batch->last)
        buffer_commit(&batch->bytes, take_pointer(&batch->last)->nlmsg_len);
}

struct nlmsghdr *batch_add(struct batch *batch, uint16_t type, uint16_t flags, const void *header,
                           size_t header_len)
{
    finish_last(batch);
    void *room = memset(buffer_reserve(&batch->bytes, REQUEST_LIMIT), 0, REQUEST_LIMIT);
    batch->last = mnl_nlmsg_put_header(room);
    batch->last->nlmsg_type = type;
    batch->last->nlmsg_flags = NLM_F_REQUEST | flags;
    memcpy(mnl_nlmsg_put_extra_header(batch->last, header_len), header, header_len);
    return batch->last;
}

int netlink_open(int protocol, struct error *err)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol);
    if (fd < 0)
        return error_system(err, errno, "open a netlink socket");
    setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){ SEND_BUFFER_SIZE }, sizeof(int));
    return fd;
}

int netlink_run(int fd, struct batch *batch, mnl_cb_t on_reply, void *context, struct error *err)
{
    finish_last(batch);
    if (send(fd, batch->bytes.data, batch->bytes.len, 0) < 0)
        return error_system(err, errno, "netlink");

    /* Read to the end even after a refusal, so that the next user of the socket finds it clean. */
    AUTO_FREE void *reply = xmalloc(REPLY_LIMIT);
    int failure = 0;
    for (ssize_t len; (len = recv(fd, reply, REPLY_LIMIT, 0)) >= 0 || errno == ENOBUFS;) {
        if (!failure && (len < 0 || mnl_cb_run(reply, len, 0, 0, on_reply, context) < 0))
            failure = errno;
    }
    return failure ? error_system(err, failure, "netlink") : 0;
}

const struct nlattr *netlink_attribute(const struct nlmsghdr *message, size_t header_len,
                                       uint16_t type)
{
    const struct nlattr *attribute;
    mnl_attr_for_each(attribute, message,
                      header_len) if (mnl_attr_get_type(attribute) == type) return attribute;
    return NULL;
}

const struct nlattr *netlink_nested(const struct nlattr *nest, uint16_t type)
{
    if (!nest)
        return NULL;
    const struct nlattr *attribute;
    mnl_attr_for_each_nested(attribute,
                             nest) if (mnl_attr_get_type(attribute) == type) return attribute;
    return NULL;
}

bool netlink_value(const struct nlattr *attribute, void *out, size_t len)
{
    if (!attribute || mnl_attr_get_payload_len(attribute) != len)
        return false;
    memcpy(out, mnl_attr_get_payload(attribute), len);
    return true;
}
