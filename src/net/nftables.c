#include "net/nftables.h"

#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#define DESTINATION_NAT_PRIORITY (-100)
#define SOURCE_NAT_PRIORITY 100

struct nlmsghdr *nftables_request(struct batch *batch, uint16_t type, uint8_t family,
                                  uint16_t flags)
{
    struct nfgenmsg header = { .nfgen_family = family, .version = NFNETLINK_V0 };
    return batch_add(batch, NFNL_SUBSYS_NFTABLES << 8 | type, flags, &header, sizeof(header));
}

const struct nlattr *nftables_attribute(const struct nlmsghdr *reply, uint16_t type)
{
    return netlink_attribute(reply, sizeof(struct nfgenmsg), type);
}

static void add_boundary(struct batch *batch, uint16_t type)
{
    struct nfgenmsg header = { .version = NFNETLINK_V0, .res_id = htons(NFNL_SUBSYS_NFTABLES) };
    batch_add(batch, type, 0, &header, sizeof(header));
}

void nftables_begin(struct batch *batch)
{
    add_boundary(batch, NFNL_MSG_BATCH_BEGIN);
}

int nftables_commit(int fd, struct batch *batch, struct error *err)
{
    add_boundary(batch, NFNL_MSG_BATCH_END);
    return netlink_run(fd, batch, NULL, NULL, err);
}

static struct nlmsghdr *set_request(struct batch *batch, uint16_t type, uint16_t flags,
                                    const char *set)
{
    struct nlmsghdr *request = nftables_request(batch, type, NFPROTO_INET, flags);
    mnl_attr_put_strz(request, NFTA_SET_ELEM_LIST_TABLE, OWN_TABLE);
    mnl_attr_put_strz(request, NFTA_SET_ELEM_LIST_SET, set);
    return request;
}

static void put_data(struct nlmsghdr *request, uint16_t type, const void *data, size_t len)
{
    struct nlattr *nest = mnl_attr_nest_start(request, type);
    mnl_attr_put(request, NFTA_DATA_VALUE, len, data);
    mnl_attr_nest_end(request, nest);
}

static void put_element(struct nlmsghdr *request, const struct element *element, uint32_t value)
{
    uint32_t key[ARRAY_LEN(element->key)];
    for (size_t i = 0; i < ARRAY_LEN(key); i++)
        key[i] = htonl(element->key[i]);

    struct nlattr *list = mnl_attr_nest_start(request, NFTA_SET_ELEM_LIST_ELEMENTS);
    struct nlattr *item = mnl_attr_nest_start(request, NFTA_LIST_ELEM);
    put_data(request, NFTA_SET_ELEM_KEY, key, element->key_len * sizeof(*key));
    if (value)
        put_data(request, NFTA_SET_ELEM_DATA, &value, sizeof(value));
    mnl_attr_nest_end(request, item);
    mnl_attr_nest_end(request, list);
}

void nftables_add_element(struct batch *batch, const char *set, const struct element *element)
{
    put_element(set_request(batch, NFT_MSG_NEWSETELEM, NLM_F_CREATE, set), element, element->value);
}

void nftables_delete_element(struct batch *batch, const char *set, const struct element *element)
{
    put_element(set_request(batch, NFT_MSG_DELSETELEM, 0, set), element, 0);
}

static const struct nlattr *find_data(const struct nlattr *item, uint16_t type)
{
    return netlink_nested(netlink_nested(item, type), NFTA_DATA_VALUE);
}

static struct element read_element(const struct nlattr *item)
{
    struct element element = { 0 };
    for (size_t len = 1; len <= ARRAY_LEN(element.key); len++)
        if (netlink_value(find_data(item, NFTA_SET_ELEM_KEY), element.key, len * sizeof(uint32_t)))
            element.key_len = len;
    for (size_t i = 0; i < element.key_len; i++)
        element.key[i] = ntohl(element.key[i]);
    netlink_value(find_data(item, NFTA_SET_ELEM_DATA), &element.value, sizeof(element.value));
    return element;
}

struct element_listing {
    element_visitor *visit;
    void *context;
};

static int on_elements(const struct nlmsghdr *reply, void *pointer)
{
    const struct element_listing *listing = pointer;
    const struct nlattr *item, *list = nftables_attribute(reply, NFTA_SET_ELEM_LIST_ELEMENTS);
    if (!list)
        return MNL_CB_OK;
    mnl_attr_for_each_nested(item, list)
    {
        struct element element = read_element(item);
        listing->visit(listing->context, &element);
    }
    return MNL_CB_OK;
}

int nftables_list_elements(int fd, const char *set, element_visitor *visit, void *context,
                           struct error *err)
{
    AUTO_BATCH struct batch batch = { 0 };
    set_request(&batch, NFT_MSG_GETSETELEM, NLM_F_DUMP, set);
    if (netlink_run(fd, &batch, on_elements, &(struct element_listing){ visit, context }, err) < 0)
        return error_wrap(err, "list the set %s", set);
    return 0;
}

/* Such a chain sees only the first packet of each flow, and before the flow is kept. */
static void add_nat_chain(struct batch *batch, const char *name, uint32_t hook, int32_t priority)
{
    struct nlmsghdr *chain = nftables_request(batch, NFT_MSG_NEWCHAIN, NFPROTO_IPV4, NLM_F_CREATE);
    mnl_attr_put_strz(chain, NFTA_CHAIN_TABLE, OWN_TABLE);
    mnl_attr_put_strz(chain, NFTA_CHAIN_NAME, name);
    mnl_attr_put_strz(chain, NFTA_CHAIN_TYPE, "nat");
    struct nlattr *nest = mnl_attr_nest_start(chain, NFTA_CHAIN_HOOK);
    mnl_attr_put_u32(chain, NFTA_HOOK_HOOKNUM, htonl(hook));
    mnl_attr_put_u32(chain, NFTA_HOOK_PRIORITY, htonl(priority));
    mnl_attr_nest_end(chain, nest);
}

/* A rule that is being written. The attributes of its last expression go into the request. */
struct rule {
    struct nlmsghdr *request;
    struct nlattr *expressions, *expression, *data;
};

static void begin_expression(struct rule *rule, const char *name)
{
    rule->expression = mnl_attr_nest_start(rule->request, NFTA_LIST_ELEM);
    mnl_attr_put_strz(rule->request, NFTA_EXPR_NAME, name);
    rule->data = mnl_attr_nest_start(rule->request, NFTA_EXPR_DATA);
}

static void end_expression(const struct rule *rule)
{
    mnl_attr_nest_end(rule->request, rule->data);
    mnl_attr_nest_end(rule->request, rule->expression);
    mnl_attr_nest_end(rule->request, rule->expressions);
}

static struct rule begin_rule(struct batch *batch, const char *chain, const char *expression)
{
    struct rule rule = { nftables_request(batch, NFT_MSG_NEWRULE, NFPROTO_IPV4,
                                          NLM_F_CREATE | NLM_F_APPEND) };
    mnl_attr_put_strz(rule.request, NFTA_RULE_TABLE, OWN_TABLE);
    mnl_attr_put_strz(rule.request, NFTA_RULE_CHAIN, chain);
    rule.expressions = mnl_attr_nest_start(rule.request, NFTA_RULE_EXPRESSIONS);
    begin_expression(&rule, expression);
    return rule;
}

static void end_with_drop(struct rule *rule)
{
    end_expression(rule);
    begin_expression(rule, "immediate");
    mnl_attr_put_u32(rule->request, NFTA_IMMEDIATE_DREG, htonl(NFT_REG_VERDICT));
    struct nlattr *data = mnl_attr_nest_start(rule->request, NFTA_IMMEDIATE_DATA);
    struct nlattr *verdict = mnl_attr_nest_start(rule->request, NFTA_DATA_VERDICT);
    mnl_attr_put_u32(rule->request, NFTA_VERDICT_CODE, htonl(NF_DROP));
    mnl_attr_nest_end(rule->request, verdict);
    mnl_attr_nest_end(rule->request, data);
    end_expression(rule);
}

/* The rate comes first, since counting the flows takes longer the more there are. */
static void add_flow_limits(struct batch *batch, unsigned flows, unsigned flow_rate)
{
    add_nat_chain(batch, "arrive", NF_INET_PRE_ROUTING, DESTINATION_NAT_PRIORITY);
    if (flow_rate) {
        struct rule rule = begin_rule(batch, "arrive", "limit");
        mnl_attr_put_u64(rule.request, NFTA_LIMIT_RATE, htobe64(flow_rate));
        mnl_attr_put_u64(rule.request, NFTA_LIMIT_UNIT, htobe64(1));
        mnl_attr_put_u32(rule.request, NFTA_LIMIT_BURST, htonl(flow_rate));
        mnl_attr_put_u32(rule.request, NFTA_LIMIT_FLAGS, htonl(NFT_LIMIT_F_INV));
        end_with_drop(&rule);
    }
    if (flows) {
        struct rule rule = begin_rule(batch, "arrive", "connlimit");
        mnl_attr_put_u32(rule.request, NFTA_CONNLIMIT_COUNT, htonl(flows));
        mnl_attr_put_u32(rule.request, NFTA_CONNLIMIT_FLAGS, htonl(NFT_CONNLIMIT_F_INV));
        end_with_drop(&rule);
    }
}

int nftables_make_link_table(int fd, unsigned flows, unsigned flow_rate, struct error *err)
{
    AUTO_BATCH struct batch batch = { 0 };
    nftables_begin(&batch);
    struct nlmsghdr *table = nftables_request(&batch, NFT_MSG_NEWTABLE, NFPROTO_IPV4, NLM_F_CREATE);
    mnl_attr_put_strz(table, NFTA_TABLE_NAME, OWN_TABLE);
    add_nat_chain(&batch, "leave", NF_INET_POST_ROUTING, SOURCE_NAT_PRIORITY);
    struct rule masquerade = begin_rule(&batch, "leave", "masq");
    end_expression(&masquerade);
    add_flow_limits(&batch, flows, flow_rate);
    if (nftables_commit(fd, &batch, err) < 0)
        return error_wrap(
            err, "set up NAT, and net.flows (nft_connlimit) and net.flow_rate (nft_limit)");
    return 0;
}

int nftables_delete_table(int fd, const char *name, struct error *err)
{
    AUTO_BATCH struct batch batch = { 0 };
    nftables_begin(&batch);
    mnl_attr_put_strz(nftables_request(&batch, NFT_MSG_DELTABLE, NFPROTO_INET, 0), NFTA_TABLE_NAME,
                      name);
    if (nftables_commit(fd, &batch, err) < 0 && err->errnum != ENOENT)
        return error_wrap(err, "delete the nftables table %s", name);
    return 0;
}
