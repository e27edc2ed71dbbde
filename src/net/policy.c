#include "net/policy.h"

#include <arpa/inet.h>

#include "base/memory.h"

#define ADDRESS_COUNT (UINT64_C(1) << 32)

static bool is_ipv6_range(const char *text)
{
    AUTO_FREE char *address = xstrndup(text, strcspn(text, "/"));
    return inet_pton(AF_INET6, address, &(struct in6_addr){ 0 }) == 1;
}

static bool add_name(struct strings *names, const char *text)
{
    const char *suffix = text_after(text, "*.");
    const char *domain = suffix ? suffix : text;
    char name[NAME_SIZE];
    if (!name_parse(domain, strlen(domain), name))
        return false;
    strings_addf(names, "%s%s", suffix ? "." : "", name);
    return true;
}

static int add_entry(struct policy *policy, const char *text, enum verdict verdict,
                     struct error *err)
{
    struct range range;
    if (range_from_text(text, &range)) {
        policy->rulings[policy->ruling_count++] = (struct ruling){ range, verdict };
        return 0;
    }
    if (is_ipv6_range(text)) {
        if (verdict == VERDICT_DENY)
            return 0; /* it holds already */
        return error_set(err, ERROR_INVALID, "\"%.100s\" is IPv6, which sandboxes lack", text);
    }
    if (add_name(verdict == VERDICT_ALLOW ? &policy->allowed_names : &policy->denied_names, text))
        return 0;
    return error_set(err, ERROR_INVALID,
                     "\"%.300s\" is not an IP address, a CIDR range, a domain or *.domain", text);
}

static int add_list(struct policy *policy, const json_t *list, enum verdict verdict,
                    struct error *err)
{
    if (list && !json_is_array(list))
        return error_set(err, ERROR_INVALID, "must be an array of strings");
    size_t count = json_array_size(list);
    if (count > EGRESS_ENTRY_LIMIT)
        return error_set(err, ERROR_INVALID, "has %zu entries; the limit is %d", count,
                         EGRESS_ENTRY_LIMIT);

    policy->rulings =
        xreallocarray(policy->rulings, policy->ruling_count + count + 1, sizeof(struct ruling));
    for (size_t i = 0; i < count; i++) {
        const char *text = json_string_value(json_array_get(list, i));
        if (!text)
            return error_set(err, ERROR_INVALID, "must be an array of strings");
        if (add_entry(policy, text, verdict, err) < 0)
            return -1;
    }
    return 0;
}

static int compare_rulings(const void *left, const void *right)
{
    const struct ruling *a = left, *b = right;
    if (a->range.first != b->range.first)
        return a->range.first < b->range.first ? -1 : 1;
    if (a->range.last != b->range.last)
        return a->range.last > b->range.last ? -1 : 1;
    return (int)a->verdict - (int)b->verdict;
}

/*
 * Drops every ruling that lies in an allowed range, and every denial that lies in another. Then
 * "allow beats deny" and "the narrowest decides" are the same rule.
 */
static void simplify(struct policy *policy)
{
    qsort(policy->rulings, policy->ruling_count, sizeof(struct ruling), compare_rulings);
    uint64_t allowed_until = 0, ruled_until = 0, allowed = 0, ruled = 0;
    size_t kept = 0;
    for (size_t i = 0; i < policy->ruling_count; i++) {
        struct ruling ruling = policy->rulings[i];
        bool allows = ruling.verdict == VERDICT_ALLOW;
        uint64_t start = ruling.range.first, end = (uint64_t)ruling.range.last + 1;
        if (start < (allows ? allowed_until : ruled_until))
            continue;
        if (allows) {
            allowed += end - start;
            allowed_until = end;
        }
        if (start >= ruled_until) {
            ruled += end - start;
            ruled_until = end;
        }
        policy->rulings[kept++] = ruling;
    }
    policy->ruling_count = kept;
    policy->open = allowed == ADDRESS_COUNT || (policy->allow_by_default && ruled < ADDRESS_COUNT);
}

int policy_parse(const struct egress *egress, bool allow_by_default, struct policy *out,
                 struct error *err)
{
    AUTO_POLICY struct policy policy = { .allow_by_default = allow_by_default };
    if (add_list(&policy, egress->allow, VERDICT_ALLOW, err) < 0)
        return error_wrap(err, "allowOut");
    if (add_list(&policy, egress->deny, VERDICT_DENY, err) < 0)
        return error_wrap(err, "denyOut");
    if (!egress->internet)
        policy.rulings[policy.ruling_count++] = (struct ruling){ range_around(0, 0), VERDICT_DENY };
    simplify(&policy);

    *out = policy;
    policy = (struct policy){ 0 };
    return 0;
}

void policy_free(struct policy *policy)
{
    free(policy->rulings);
    strings_free(&policy->allowed_names);
    strings_free(&policy->denied_names);
    *policy = (struct policy){ 0 };
}

bool policy_has_names(const struct policy *policy)
{
    return policy->allowed_names.count > 0 || policy->denied_names.count > 0;
}

static bool names_match(const struct strings *patterns, const char *name)
{
    size_t len = strlen(name);
    for (size_t i = 0; i < patterns->count; i++) {
        const char *pattern = patterns->items[i];
        size_t tail = strlen(pattern);
        bool is_suffix = pattern[0] == '.' && tail < len;
        if (text_equal(is_suffix ? name + len - tail : name, pattern))
            return true;
    }
    return false;
}

bool policy_resolves(const struct policy *policy, const char *name)
{
    return names_match(&policy->allowed_names, name) ||
           (policy->open && !names_match(&policy->denied_names, name));
}

bool policy_admits(const struct policy *policy, const char *name, uint32_t address)
{
    if (names_match(&policy->allowed_names, name))
        return true;
    if (names_match(&policy->denied_names, name))
        return false;
    for (size_t i = policy->ruling_count; i-- > 0;)
        if (range_holds(policy->rulings[i].range, address))
            return policy->rulings[i].verdict == VERDICT_ALLOW;
    return policy->allow_by_default;
}
