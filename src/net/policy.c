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
    wall_release(policy->wall);
    json_decref(policy->passes);
    *policy = (struct policy){ 0 };
}

static bool has_own_names(const struct policy *policy)
{
    return policy->allowed_names.count > 0 || policy->denied_names.count > 0;
}

bool policy_has_names(const struct policy *policy)
{
    const char *host;
    json_t *value;
    json_object_foreach (policy->passes, host, value) {
        if (!range_from_text(host, &(struct range){ 0 }))
            return true;
    }
    return has_own_names(policy) || (policy->wall && policy->wall->has_names);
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

/* Of the narrowest of the sandbox's own rulings that holds all of the range. */
static enum verdict own_verdict(const struct policy *policy, struct range range)
{
    for (size_t i = policy->ruling_count; i-- > 0;)
        if (range_contains(policy->rulings[i].range, range))
            return policy->rulings[i].verdict;
    return VERDICT_NONE;
}

static bool own_rules_admit(const struct policy *policy, struct range range)
{
    enum verdict verdict = own_verdict(policy, range);
    return verdict == VERDICT_NONE ? policy->allow_by_default : verdict == VERDICT_ALLOW;
}

/* A pass answers an `ask`, and never a `deny`. The host may be NULL. */
static struct obstacle wall_obstacle(const struct policy *policy, struct judgement judgement,
                                     const char *host)
{
    if (judgement.effect == EFFECT_ALLOW ||
        (judgement.effect == EFFECT_ASK && host && json_object_get(policy->passes, host)))
        return (struct obstacle){ CAUSE_NONE };
    return (struct obstacle){ CAUSE_WALL, judgement };
}

struct obstacle policy_judge_lookup(const struct policy *policy, const char *name)
{
    if (!names_match(&policy->allowed_names, name) &&
        (!policy->open || names_match(&policy->denied_names, name)))
        return (struct obstacle){ CAUSE_SANDBOX };
    return wall_obstacle(policy, wall_judge(policy->wall, name, NULL), name);
}

struct obstacle policy_judge_connection(const struct policy *policy, const char *name,
                                        uint32_t address)
{
    struct range range = { address, address };
    bool listed = name && names_match(&policy->allowed_names, name);
    bool barred = name && names_match(&policy->denied_names, name);
    if (!listed && (barred || !own_rules_admit(policy, range)))
        return (struct obstacle){ CAUSE_SANDBOX };
    return wall_obstacle(policy, wall_judge(policy->wall, name, &range),
                         name ?: ADDRESS_TEXT(address));
}

/* For the addresses of a range that lie in no narrower one of the sandbox's or the wall's. */
static enum verdict merged_verdict(const struct policy *policy, struct range range)
{
    struct judgement judgement = wall_judge(policy->wall, NULL, &range);
    struct address_text first = address_format(range.first);
    if (!own_rules_admit(policy, range) ||
        wall_obstacle(policy, judgement, range.first == range.last ? first.text : NULL).cause)
        return VERDICT_DENY;
    bool own_needs_name = has_own_names(policy) && own_verdict(policy, range) != VERDICT_ALLOW;
    return own_needs_name || wall_needs_name(policy->wall, judgement) ? VERDICT_SCREEN
                                                                      : VERDICT_ALLOW;
}

static void add_range(struct buffer *rulings, struct range range)
{
    buffer_append(rulings, &(struct ruling){ range }, sizeof(struct ruling));
}

/* Every range at whose edge the verdict may change, in order. */
static void list_ranges(const struct policy *policy, struct buffer *out)
{
    add_range(out, range_around(0, 0));
    for (size_t i = 0; i < policy->ruling_count; i++)
        add_range(out, policy->rulings[i].range);
    for (size_t i = 0; i < policy->wall->count; i++)
        if (!policy->wall->rules[i].names)
            add_range(out, policy->wall->rules[i].range);
    const char *host;
    json_t *value;
    struct range range;
    json_object_foreach (policy->passes, host, value) {
        if (range_from_text(host, &range))
            add_range(out, range);
    }
    qsort(out->data, out->len / sizeof(struct ruling), sizeof(struct ruling), compare_rulings);
}

void policy_write_rulings(const struct policy *policy, struct buffer *out)
{
    if (!policy->wall) {
        for (size_t i = 0; i < policy->ruling_count; i++)
            buffer_append(out, &policy->rulings[i], sizeof(struct ruling));
        return;
    }
    AUTO_BUFFER struct buffer ranges = { 0 };
    list_ranges(policy, &ranges);
    BUFFER_FOREACH (struct ruling, each, &ranges) {
        if ((uint8_t *)each > ranges.data && compare_rulings(each - 1, each) == 0)
            continue;
        struct ruling ruling = { each->range, merged_verdict(policy, each->range) };
        buffer_append(out, &ruling, sizeof(ruling));
    }
}
