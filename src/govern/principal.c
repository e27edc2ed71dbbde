#include "govern/principal.h"

#define NAME_START "abcdefghijklmnopqrstuvwxyz0123456789"

const struct principal principal_operator = { DEFAULT_TENANT, OPERATOR_KEY_ID, ROLE_ADMIN, true };

static const struct {
    const char *name;
    unsigned roles; /* a bit for each */
    const char *holders;
} permissions[] = {
    [MAY_VIEW] = { "view", ~0U, "a key" },
    [MAY_ACT] = { "act", 1U << ROLE_ADMIN | 1U << ROLE_AGENT, "an agent's or an admin's key" },
    [MAY_APPROVE] = { "approve", 1U << ROLE_ADMIN | 1U << ROLE_APPROVER,
                      "an approver's or an admin's key" },
    [MAY_ADMINISTER] = { "administer", 1U << ROLE_ADMIN, "an admin's key" },
    [MAY_OPERATE] = { "operate", 0, "the operator's key" },
};

const char *permission_name(enum permission permission)
{
    return permissions[permission].name;
}

bool principal_may(const struct principal *who, enum permission permission)
{
    return who->is_operator || permissions[permission].roles & 1U << who->role;
}

int principal_require(const struct principal *who, enum permission permission, struct error *err)
{
    if (principal_may(who, permission))
        return 0;
    return error_set(err, ERROR_FORBIDDEN, "this needs %s, and key %s has the role %s",
                     permissions[permission].holders, who->key_id, role_name(who->role));
}

bool principal_sees(const struct principal *who, const char *tenant)
{
    return who->is_operator || text_equal(who->tenant, tenant);
}

int principal_reach(const struct principal *who, const char *tenant, struct error *err)
{
    size_t len = strlen(tenant);
    if (len >= TENANT_SIZE || strspn(tenant, NAME_START) == 0 ||
        strspn(tenant, NAME_START "_-") != len)
        return error_set(err, ERROR_INVALID,
                         "\"%.100s\" is not a tenant's name: that has 1 to %d of a-z, 0-9, '_' and "
                         "'-', and starts with a letter or a digit",
                         tenant, TENANT_SIZE - 1);
    if (!principal_sees(who, tenant))
        return error_set(err, ERROR_NOT_FOUND, "tenant \"%s\" was not found", tenant);
    return 0;
}

int principal_scope(const struct principal *who, const char **tenant, struct error *err)
{
    if (*tenant && **tenant)
        return principal_reach(who, *tenant, err);
    *tenant = who->is_operator ? NULL : who->tenant;
    return 0;
}
