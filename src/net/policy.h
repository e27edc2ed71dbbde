/* What one sandbox may reach. A pure judgement: enforcing it is for others. */
#pragma once

#include "base/json.h"
#include "base/text.h"
#include "net/address.h"

#define EGRESS_ENTRY_LIMIT 1024 /* in each list */

/* The rules as a client gives them. What is allowed beats what is denied. */
struct egress {
    bool internet;       /* false denies 0.0.0.0/0 */
    const json_t *allow; /* an array of addresses, ranges, domains and *.domains, or NULL */
    const json_t *deny;  /* likewise */
};

/* The numbers are packet marks in the hub too. */
enum verdict {
    VERDICT_NONE = 0,
    VERDICT_ALLOW = 1,
    VERDICT_DENY = 2,
};

struct ruling {
    struct range range;
    enum verdict verdict;
};

/* Zeroed, it admits nothing. */
struct policy {
    struct ruling *rulings; /* sorted, the outer first; the narrowest that fits decides */
    size_t ruling_count;
    struct strings allowed_names; /* a wildcard is kept as its suffix, with the dot */
    struct strings denied_names;
    bool allow_by_default; /* for an address that no ruling holds */
    bool open;             /* it is no allow-list: the rest of the internet is within reach */
};

/* A bad entry is ERROR_INVALID, with its field and text. */
int policy_parse(const struct egress *egress, bool allow_by_default, struct policy *out,
                 struct error *err);
void policy_free(struct policy *policy);

#define AUTO_POLICY __attribute__((cleanup(policy_free)))

bool policy_has_names(const struct policy *policy);

/* Names are as name_parse() leaves them. */
bool policy_resolves(const struct policy *policy, const char *name);

/* Whether the guest may talk to that name, at an address which the name really has. */
bool policy_admits(const struct policy *policy, const char *name, uint32_t address);
