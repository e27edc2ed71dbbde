#include "net/guard.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>

#include "base/memory.h"
#include "base/text.h"
#include "http/reach.h"
#include "net/address.h"

static uint32_t address_of(const struct sockaddr *address)
{
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr);
}

static int check_reachable(uint32_t address, struct error *err)
{
    if (address >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET)
        return 0;
    return error_set(err, ERROR_INVALID,
                     "in a guest, loopback is the guest itself; list another address of this host");
}

static int write_range(const char *entry, struct buffer *out, struct error *err)
{
    struct range range;
    if (!range_from_text(entry, &range))
        return error_set(err, ERROR_INVALID, "expected an IPv4 address, a CIDR range or HOST:PORT");
    buffer_printf(out, "ip daddr %s/%d return\n", ADDRESS_TEXT(range.first),
                  __builtin_popcount(~(range.first ^ range.last)));
    return check_reachable(range.first, err);
}

static int write_service(const char *entry, const char *colon, struct buffer *out,
                         struct error *err)
{
    uint64_t port;
    if (!text_to_u64(colon + 1, UINT16_MAX, &port) || port == 0)
        return error_set(err, ERROR_INVALID, "expected a port from 1 to 65535 after the colon");

    AUTO_FREE char *host = xstrndup(entry, colon - entry);
    struct addrinfo *found, wanted = { .ai_family = AF_INET, .ai_socktype = SOCK_STREAM };
    int failure = getaddrinfo(host, NULL, &wanted, &found);
    if (failure)
        return error_set(err, ERROR_INVALID, "look up %s: %s", host, gai_strerror(failure));

    int result = 0;
    for (const struct addrinfo *each = found; each && result == 0; each = each->ai_next) {
        uint32_t address = address_of(each->ai_addr);
        buffer_printf(out, "ip daddr %s meta l4proto { tcp, udp } th dport %u return\n",
                      ADDRESS_TEXT(address), (unsigned)port);
        result = check_reachable(address, err);
    }
    freeaddrinfo(found);
    return result;
}

/*
 * On the host, `fib` knows its addresses at every moment. The hub gets them as a list, which still
 * holds if something flushes the host's rules.
 */
static int write_host_addresses(struct buffer *out, struct error *err)
{
    struct ifaddrs *addresses;
    if (getifaddrs(&addresses) < 0)
        return error_system(err, errno, "list the host's addresses");
    for (const struct ifaddrs *each = addresses; each; each = each->ifa_next)
        if (each->ifa_addr && each->ifa_addr->sa_family == AF_INET)
            buffer_printf(out, ", %s", ADDRESS_TEXT(address_of(each->ifa_addr)));
    freeifaddrs(addresses);
    return 0;
}

int guard_write(const char *allow_private, struct buffer *out, struct error *err)
{
    buffer_append_text(out, "chain refuse {\n"
                            "meta l4proto tcp reject with tcp reset\n"
                            "reject with icmpx type admin-prohibited\n"
                            "}\n"
                            "chain guard {\n");
    AUTO_STRINGS struct strings entries = { 0 };
    strings_split(&entries, allow_private ? allow_private : "", ", \t");
    for (size_t i = 0; i < entries.count; i++) {
        const char *entry = entries.items[i], *colon = strchr(entry, ':');
        if ((colon ? write_service(entry, colon, out, err) : write_range(entry, out, err)) < 0)
            return error_wrap(err, "net.allow_private: \"%s\"", entry);
    }

    buffer_printf(out, "ip daddr { %s", reach_private_ipv4);
    if (write_host_addresses(out, err) < 0)
        return -1;
    buffer_append_text(out, " } goto refuse\n"
                            "fib daddr type { local, broadcast, anycast } goto refuse\n"
                            "}\n");
    return 0;
}
