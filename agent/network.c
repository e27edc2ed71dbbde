#include "network.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/route.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define INTERFACE "eth0"
#define RESOLVER_PATH "/etc/resolv.conf"

struct network {
    struct in_addr address;
    struct in_addr mask;
    struct in_addr gateway; /* INADDR_ANY for none */
    int mtu;
};

static struct in_addr own_address;

struct in_addr network_own_address(void)
{
    return own_address;
}

static int raise_interface(int control, const char *name)
{
    struct ifreq change = { 0 };
    TEXT_COPY(change.ifr_name, name);
    if (ioctl(control, SIOCGIFFLAGS, &change) < 0)
        return -1;
    change.ifr_flags |= IFF_UP;
    return ioctl(control, SIOCSIFFLAGS, &change);
}

int network_raise_loopback(struct error *err)
{
    AUTO_CLOSE int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (control < 0 || raise_interface(control, "lo") < 0)
        return error_system(err, errno, "bring lo up");
    return 0;
}

static struct sockaddr socket_address(struct in_addr address)
{
    union {
        struct sockaddr_in ipv4;
        struct sockaddr any;
    } both = { .ipv4 = { .sin_family = AF_INET, .sin_addr = address } };
    return both.any;
}

static int set_address(int control, unsigned long which, struct in_addr address)
{
    struct ifreq change = { .ifr_name = INTERFACE, .ifr_addr = socket_address(address) };
    return ioctl(control, which, &change);
}

static int apply(const struct network *network, struct error *err)
{
    const struct in_addr any = { INADDR_ANY };
    AUTO_CLOSE int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq mtu = { .ifr_name = INTERFACE, .ifr_mtu = network->mtu };
    if (control < 0 || ioctl(control, SIOCSIFMTU, &mtu) < 0)
        return error_system(err, errno, "set the MTU of " INTERFACE " to %d", network->mtu);

    /* Taking the old address away also takes its routes. */
    if (set_address(control, SIOCSIFADDR, any) < 0 ||
        set_address(control, SIOCSIFADDR, network->address) < 0 ||
        set_address(control, SIOCSIFNETMASK, network->mask) < 0 ||
        raise_interface(control, INTERFACE) < 0)
        return error_system(err, errno, "set the address of " INTERFACE);
    own_address = network->address;

    struct rtentry route = {
        .rt_dst = socket_address(any),
        .rt_genmask = socket_address(any),
        .rt_gateway = socket_address(network->gateway),
        .rt_flags = RTF_UP | RTF_GATEWAY,
    };
    if (network->gateway.s_addr != INADDR_ANY && ioctl(control, SIOCADDRT, &route) < 0)
        return error_system(err, errno, "add the default route");
    return 0;
}

static int parse_address(const char *text, struct in_addr *out, struct error *err)
{
    if (inet_pton(AF_INET, text, out) != 1)
        return error_set(err, ERROR_INVALID, "'%.64s' is not an IPv4 address", text);
    return 0;
}

static int parse(const struct message *message, struct network *out, struct error *err)
{
    uint64_t prefix = message_number(message, FIELD_PREFIX, 0);
    if (prefix < 1 || prefix > 32)
        return error_set(err, ERROR_INVALID, "the prefix length must be 1 to 32");
    out->mask.s_addr = htonl(UINT32_MAX << (32 - prefix));
    out->mtu = (int)MIN(message_number(message, FIELD_MTU, 1500), INT32_MAX);
    if (parse_address(message_text(message, FIELD_ADDRESS, ""), &out->address, err) < 0)
        return -1;
    return parse_address(message_text(message, FIELD_GATEWAY, "0.0.0.0"), &out->gateway, err);
}

static int format_resolver(const struct message *message, struct buffer *out, struct error *err)
{
    size_t cursor = 0;
    for (const char *server; (server = message_next_text(message, FIELD_NAMESERVER, &cursor));) {
        struct in6_addr parsed;
        if (inet_pton(AF_INET, server, &parsed) != 1 && inet_pton(AF_INET6, server, &parsed) != 1)
            return error_set(err, ERROR_INVALID, "the name server '%.64s' is no address", server);
        buffer_printf(out, "nameserver %s\n", server);
    }
    return 0;
}

/* A new file, since the image's may be a link into a /run that nothing fills. */
static int write_resolver(const struct buffer *text, struct error *err)
{
    unlink(RESOLVER_PATH);
    AUTO_CLOSE int fd = open(RESOLVER_PATH, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (fd < 0 || write_all(fd, text->data, text->len) < 0)
        return error_system(err, errno, "write " RESOLVER_PATH);
    return 0;
}

int network_configure(struct request *request, const struct message *message, struct error *err)
{
    struct network network;
    AUTO_BUFFER struct buffer resolver = { 0 };
    if (parse(message, &network, err) < 0 || format_resolver(message, &resolver, err) < 0 ||
        apply(&network, err) < 0 || write_resolver(&resolver, err) < 0)
        return -1;
    return reply_done(request);
}
