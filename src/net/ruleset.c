/*
 * A sandbox's rules are elements of three hash sets, so setting them costs the same however many
 * sandboxes there are, and a link with none is in no set. To find the narrowest range that holds an
 * address, the chain `judge` tries each prefix length in turn.
 *
 * Nothing is accepted for being established. Every packet is judged, in both directions, by the
 * addresses that its flow began with, so new rules cut the flows that they forbid.
 */
#include "net/ruleset.h"

#include <nftables/libnftables.h>

#include "net/nftables.h"
#include "net/plan.h"
#include "net/policy.h"

static const char hub_sets[] =
    "set " SET_RULED " { type ipv4_addr; }\n"
    "set " SET_NAMED " { type ipv4_addr; }\n"
    "map " SET_RULINGS " { type ipv4_addr . ipv4_addr . ipv4_addr : mark; }\n"
    "map " SET_EXCEPTED " { type ipv4_addr : mark; }\n"
    "set " SET_OPEN_RANGES " { type mark . ipv4_addr . ipv4_addr; }\n"
    "set " SET_OPEN_SERVICES " { type mark . ipv4_addr . inet_service; }\n"
    "set noisy { type ipv4_addr; size 65536; flags dynamic, timeout; timeout 10s; }\n";

/* Each source has a rate of its own, so that one guest's flood hides nothing of another's. */
static const char hub_report[] =
    "insert rule inet " OWN_TABLE " refuse iifname != " HUB_UPLINK_NAME
    " update @noisy { ip saddr limit rate 100/second burst 100 packets } log group ";

static const char hub_chains[] =
    /* Before fragments are joined, so that none can be slipped into a neighbour's packet. */
    "chain arrive { type filter hook prerouting priority -450;\n"
    "    meta nfproto != ipv4 drop\n"
    "    fib saddr . iif oif missing drop\n"
    "}\n"
    /* An ICMP error counts as part of the flow that it quotes, which may be a neighbour's. */
    "chain tracked { type filter hook prerouting priority -150;\n"
    "    ct state invalid drop\n"
    "    iifname \"link*\" ct state related drop\n"
    "}\n"
    "chain divert { type nat hook prerouting priority -100;\n"
    "    ip saddr != @" SET_NAMED " accept\n"
    "    jump judge\n"
    "    meta mark != $allow tcp dport { 80, 443 } dnat ip to $hub\n"
    "}\n"
    "chain input { type filter hook input priority 0;\n"
    "    ct state { established, related } accept\n"
    "    iifname " HUB_UPLINK_NAME " drop\n"
    "    ip daddr $hub meta l4proto { tcp, udp } th dport 53 accept\n"
    "    ip daddr $hub ip saddr @" SET_NAMED " tcp dport { 80, 443 } accept\n"
    "    goto refuse\n"
    "}\n"
    "chain forward { type filter hook forward priority 0;\n"
    "    iifname " HUB_UPLINK_NAME " ct direction original drop\n"
    "    iifname != " HUB_UPLINK_NAME " oifname != " HUB_UPLINK_NAME " goto refuse\n"
    "    meta mark set 0\n"
    "    meta mark set ip saddr map @" SET_EXCEPTED "\n"
    "    oifname " HUB_UPLINK_NAME " jump sieve\n"
    "    ct original ip saddr != @" SET_RULED " goto otherwise\n"
    "    jump judge\n"
    "    meta mark $allow accept\n"
    "    meta mark $deny goto refuse\n"
    /* What the relay has not seen: QUIC, and connections that are older than the domain rule. */
    "    ct original ip saddr @" SET_NAMED
    "        meta l4proto { tcp, udp } ct original proto-dst { 80, 443 } goto refuse\n"
    "    meta mark $screen accept\n"
    "    goto otherwise\n"
    "}\n"
    /* The relay's own connections, which have their link's address as their mark. */
    "chain output { type filter hook output priority 0;\n"
    "    meta mark != 0 goto sieve\n"
    "    ct state new jump guard\n"
    "}\n"
    "chain leave { type nat hook postrouting priority 100;\n"
    "    oifname " HUB_UPLINK_NAME " ct mark $allow snat ip to $envoy\n"
    "    oifname " HUB_UPLINK_NAME " masquerade\n"
    "}\n";

static const char host_chains[] =
    /* Before destination NAT, which could turn the host's address into a container's. */
    "chain arrive { type filter hook prerouting priority -150;\n"
    "    iifname != $uplink accept\n"
    "    meta nfproto != ipv4 drop\n"
    "    ip saddr $envoy accept\n"
    "    ip saddr != $hub drop\n"
    "    jump guard\n"
    "}\n"
    "chain forward { type filter hook forward priority 0;\n"
    "    oifname $uplink ct state != { established, related } drop\n"
    "    iifname $uplink tcp flags syn tcp option maxseg size set rt mtu\n"
    "    oifname $uplink tcp flags syn tcp option maxseg size set rt mtu\n"
    "}\n"
    "chain leave { type nat hook postrouting priority 100;\n"
    "    iifname $uplink masquerade\n"
    "}\n";

static int load(const struct buffer *script, struct error *err)
{
    struct nft_ctx *nft = nft_ctx_new(NFT_CTX_DEFAULT);
    nft_ctx_buffer_error(nft);
    int result = 0;
    if (nft_run_cmd_from_buffer(nft, buffer_text(script)) != 0)
        result = error_set(err, ERROR_UNSUPPORTED,
                           "the kernel refused the sandboxes' firewall, which needs nftables with "
                           "nft_ct, nft_fib_inet, nft_limit, nft_log, nft_masq, nft_nat, "
                           "nft_reject_inet and nfnetlink_log: %s",
                           nft_ctx_get_error_buffer(nft));
    nft_ctx_free(nft);
    return result;
}

/* Leaves the verdict in the packet's mark, which is cleared on the way to another namespace. */
static void write_judge(struct buffer *script)
{
    buffer_append_text(script, "chain judge {\n");
    for (int prefix = 32; prefix >= 0; prefix--) {
        uint32_t host_bits = range_around(0, prefix).last;
        buffer_printf(script,
                      "meta mark set ct original ip saddr . (ct original ip daddr & %s) . "
                      "(ct original ip daddr | %s) map @" SET_RULINGS " return\n",
                      ADDRESS_TEXT(~host_bits), ADDRESS_TEXT(host_bits));
    }
    buffer_printf(script, "meta mark set %d\n}\n", VERDICT_NONE);
}

/* The guard, but for the exceptions of the link whose address is the packet's mark. */
static void write_sieve(struct buffer *script)
{
    buffer_append_text(script, "chain excuse { ct mark set $allow; }\n"
                               "chain sieve {\n"
                               "meta mark 0 goto guard\n"
                               "meta l4proto { tcp, udp } meta mark . ip daddr . th dport "
                               "@" SET_OPEN_SERVICES " goto excuse\n");
    for (int prefix = 32; prefix >= 0; prefix--) {
        uint32_t host_bits = range_around(0, prefix).last;
        buffer_printf(script,
                      "meta mark . (ip daddr & %s) . (ip daddr | %s) @" SET_OPEN_RANGES
                      " goto excuse\n",
                      ADDRESS_TEXT(~host_bits), ADDRESS_TEXT(host_bits));
    }
    buffer_append_text(script, "goto guard\n}\n");
}

static void define_envoy(struct buffer *script, unsigned uplink)
{
    buffer_printf(script, "define envoy = %s\n", ADDRESS_TEXT(UPLINK_ENVOY_ADDRESS(uplink)));
}

int ruleset_load_hub(const char *guard, unsigned uplink, bool allow_by_default, struct error *err)
{
    AUTO_BUFFER struct buffer script = { 0 };
    buffer_printf(&script, "define hub = %s\ndefine allow = %d\ndefine deny = %d\n",
                  ADDRESS_TEXT(HUB_ADDRESS), VERDICT_ALLOW, VERDICT_DENY);
    buffer_printf(&script, "define screen = %d\n", VERDICT_SCREEN);
    define_envoy(&script, uplink);
    buffer_append_text(&script, "add table inet " OWN_TABLE "\n"
                                "flush table inet " OWN_TABLE "\n"
                                "table inet " OWN_TABLE " {\n");
    buffer_printf(&script, "%s%schain otherwise { %s; }\n", hub_sets, guard,
                  allow_by_default ? "accept" : "goto refuse");
    write_judge(&script);
    write_sieve(&script);
    buffer_printf(&script, "%s}\n%s%d\n", hub_chains, hub_report, REFUSAL_LOG_GROUP);
    return load(&script, err);
}

int ruleset_load_host(const char *guard, unsigned uplink, struct error *err)
{
    AUTO_BUFFER struct buffer script = { 0 };
    buffer_printf(&script, "define uplink = " UPLINK_NAME_PREFIX "%u\ndefine hub = %s\n", uplink,
                  ADDRESS_TEXT(UPLINK_HUB_ADDRESS(uplink)));
    define_envoy(&script, uplink);
    static const char *const verbs[] = { "add", "delete" };
    for (size_t i = 0; i < ARRAY_LEN(verbs); i++)
        buffer_printf(&script, "%s table inet " UPLINK_NAME_PREFIX "%u\n", verbs[i], uplink);
    buffer_printf(&script, "table inet " UPLINK_NAME_PREFIX "%u {\n%s%s}\n", uplink, guard,
                  host_chains);
    return load(&script, err);
}
