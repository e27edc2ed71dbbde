#include "net/guard.h"

#include <errno.h>
#include <ifaddrs.h>

#include "http/reach.h"
#include "net/address.h"

static uint32_t address_of(const struct sockaddr *address)
{
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr);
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

int guard_write(struct buffer *out, struct error *err)
{
    buffer_append_text(out, "chain refuse {\n"
                            "meta l4proto tcp reject with tcp reset\n"
                            "reject with icmpx type admin-prohibited\n"
                            "}\n"
                            "chain guard {\n");
    buffer_printf(out, "ip daddr { %s", reach_private_ipv4);
    if (write_host_addresses(out, err) < 0)
        return -1;
    buffer_append_text(out, " } goto refuse\n"
                            "fib daddr type { local, broadcast, anycast } goto refuse\n"
                            "}\n");
    return 0;
}
