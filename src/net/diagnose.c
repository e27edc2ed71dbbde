#include "net/diagnose.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>

#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter_ipv4/ip_tables.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "net/guard.h"
#include "net/namespace.h"
#include "net/nftables.h"
#include "net/plan.h"
#include "net/ruleset.h"

#define IPTABLES_REMEDY(tool)                                                   \
    "run `" tool " -I FORWARD -i " UPLINK_NAME_PREFIX "+ -j ACCEPT` and `" tool \
    " -I FORWARD -o " UPLINK_NAME_PREFIX "+ -j ACCEPT`"
#define SYMPTOM "drops forwarded packets, so sandboxes cannot reach the internet: "

/* Tables, each as "family name". */
struct survey {
    struct strings dropping;
    struct strings excepting; /* those with a rule that names our devices */
};

static bool names_our_devices(const void *rules, size_t len)
{
    return memmem(rules, len, UPLINK_NAME_PREFIX, strlen(UPLINK_NAME_PREFIX)) != NULL;
}

static void note_table(struct strings *list, const struct nlmsghdr *reply, uint16_t attribute)
{
    uint8_t family = ((const struct nfgenmsg *)mnl_nlmsg_get_payload(reply))->nfgen_family;
    const struct nlattr *table = nftables_attribute(reply, attribute);
    if (table && (family == NFPROTO_IPV4 || family == NFPROTO_INET))
        strings_addf(list, "%s %s", family == NFPROTO_INET ? "inet" : "ip",
                     mnl_attr_get_str(table));
}

static bool holds_number(const struct nlattr *attribute, uint32_t number)
{
    uint32_t value;
    return netlink_value(attribute, &value, sizeof(value)) && ntohl(value) == number;
}

static int on_chain(const struct nlmsghdr *reply, void *pointer)
{
    struct survey *survey = pointer;
    const struct nlattr *table = nftables_attribute(reply, NFTA_CHAIN_TABLE);
    const struct nlattr *hook = nftables_attribute(reply, NFTA_CHAIN_HOOK);
    /* firewalld's chain accepts by policy, and rejects in its last rule. */
    bool drops = holds_number(nftables_attribute(reply, NFTA_CHAIN_POLICY), NF_DROP) ||
                 (table && text_equal(mnl_attr_get_str(table), "firewalld"));
    if (drops && holds_number(netlink_nested(hook, NFTA_HOOK_HOOKNUM), NF_INET_FORWARD))
        note_table(&survey->dropping, reply, NFTA_CHAIN_TABLE);
    return MNL_CB_OK;
}

static int on_rule(const struct nlmsghdr *reply, void *pointer)
{
    struct survey *survey = pointer;
    if (names_our_devices(reply, reply->nlmsg_len))
        note_table(&survey->excepting, reply, NFTA_RULE_TABLE);
    return MNL_CB_OK;
}

static int list_all(uint16_t request, mnl_cb_t on_reply, struct survey *survey, struct error *err)
{
    AUTO_CLOSE int fd = netlink_open(NETLINK_NETFILTER, err);
    AUTO_BATCH struct batch batch = { 0 };
    nftables_request(&batch, request, NFPROTO_UNSPEC, NLM_F_DUMP);
    if (fd < 0 || netlink_run(fd, &batch, on_reply, survey, err) < 0)
        return error_wrap(err, "read the host's nftables rules");
    return 0;
}

static int judge_survey(const struct survey *survey, struct error *err)
{
    for (size_t i = 0; i < survey->dropping.count; i++) {
        const char *table = survey->dropping.items[i];
        if (strings_contain(&survey->excepting, table))
            continue;
        const char *remedy =
            text_equal(table, "ip filter") ? IPTABLES_REMEDY("iptables")
            : text_equal(table, "inet firewalld")
                ? "run `firewall-cmd --zone=trusted --add-interface=" UPLINK_NAME_PREFIX "+`"
                : "add `iifname \"" UPLINK_NAME_PREFIX
                  "*\" accept` and `oifname \"" UPLINK_NAME_PREFIX
                  "*\" accept` to its forward chain";
        return error_set(err, ERROR_CONFLICT, "the firewall table `%s` " SYMPTOM "%s", table,
                         remedy);
    }
    return 0;
}

static int diagnose_nftables(struct error *err)
{
    struct survey survey = { 0 };
    int result = -1;
    if (list_all(NFT_MSG_GETCHAIN, on_chain, &survey, err) == 0 &&
        list_all(NFT_MSG_GETRULE, on_rule, &survey, err) == 0)
        result = judge_survey(&survey, err);
    strings_free(&survey.dropping);
    strings_free(&survey.excepting);
    return result;
}

/* To ask for a table that is not in use would create it. */
static bool has_legacy_filter(void)
{
    AUTO_BUFFER struct buffer names = { 0 };
    return file_read(AT_FDCWD, "/proc/thread-self/net/ip_tables_names", KiB, &names,
                     &(struct error){ 0 }) == 0 &&
           strstr(buffer_text(&names), "filter\n");
}

static int diagnose_legacy_iptables(struct error *err)
{
    if (!has_legacy_filter())
        return 0;
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ipt_getinfo info = { .name = "filter" };
    if (getsockopt(fd, IPPROTO_IP, IPT_SO_GET_INFO, &info, &(socklen_t){ sizeof(info) }) < 0)
        return error_system(err, errno, "read the host's iptables rules");

    socklen_t len = sizeof(struct ipt_get_entries) + info.size;
    AUTO_FREE struct ipt_get_entries *table = xcalloc(1, len);
    TEXT_COPY(table->name, info.name);
    table->size = info.size;
    if (getsockopt(fd, IPPROTO_IP, IPT_SO_GET_ENTRIES, table, &len) < 0)
        return error_system(err, errno, "read the host's iptables rules");

    /* A chain's policy is its last entry. */
    void *last = (char *)table->entrytable + info.underflow[NF_INET_FORWARD];
    const struct xt_standard_target *policy = (void *)ipt_get_target(last);
    if (policy->verdict == -NF_DROP - 1 && !names_our_devices(table->entrytable, info.size))
        return error_set(err, ERROR_CONFLICT,
                         "the host's firewall " SYMPTOM IPTABLES_REMEDY("iptables-legacy"));
    return 0;
}

int diagnose_forwarding(struct error *err)
{
    return diagnose_nftables(err) < 0 ? -1 : diagnose_legacy_iptables(err);
}

int diagnose_ruleset(const struct link_limits *limits, struct error *err)
{
    AUTO_BUFFER struct buffer guard = { 0 };
    AUTO_RETURN int home = namespace_enter_new(err);
    if (home < 0 || guard_write(&guard, err) < 0)
        return -1;
    /* This comes first because libnftables exits if it can have no such socket. */
    AUTO_CLOSE int netfilter = netlink_open(NETLINK_NETFILTER, err);
    if (netfilter >= 0 && ruleset_load_hub(buffer_text(&guard), 0, true, err) == 0 &&
        ruleset_load_host(buffer_text(&guard), 0, err) == 0 &&
        nftables_make_link_table(netfilter, limits->flows, limits->flow_rate, err) == 0)
        return 0;
    err->kind = ERROR_UNSUPPORTED;
    return -1;
}
