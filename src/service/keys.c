#include "service/keys.h"

#include "base/clock.h"
#include "base/memory.h"
#include "govern/audit.h"
#include "govern/tenants.h"
#include "service/internal.h"

static int record_change(struct service *service, const struct principal *who,
                         const struct key_record *key, bool revokes, struct error *err)
{
    char time[RFC3339_SIZE];
    AUTO_FREE char *text =
        xasprintf("%s the %s key %s", revokes ? "revoke" : "create", role_name(key->role), key->id);
    AUTO_JSON json_t *input = json_pack(
        "{ss ss ss ss ss?}", "text", text, "keyID", key->id, "role", role_name(key->role), "name",
        key->name, "expiresAt", key->expires_at ? clock_format(key->expires_at, time) : NULL);
    struct audit_entry entry = {
        .tenant = key->tenant,
        .who = who,
        .action = revokes ? "key.revoke" : "key.create",
        .input = input,
        .unrefusable = revokes,
    };
    return audit_append(service->audit, &entry, err);
}

static int limit_expiry(struct service *service, const struct principal *who,
                        struct key_record *record, struct error *err)
{
    struct key_record maker;
    if (!keys_find(service->keys, who->key_id, &maker) || !maker.expires_at)
        return 0;
    char time[RFC3339_SIZE];
    if (record->expires_at > maker.expires_at)
        return error_set(err, ERROR_FORBIDDEN,
                         "key %s expires at %s, and cannot make one that would outlive it",
                         maker.id, clock_format(maker.expires_at, time));
    record->expires_at = record->expires_at ?: maker.expires_at;
    return 0;
}

static int ensure_tenant(struct service *service, const char *name, struct error *err)
{
    AUTO_TENANT struct tenant_record present = { 0 };
    if (tenants_get(service->tenants, name, &present, err) == 0)
        return 0;
    return tenants_change(service->tenants, name, &(struct tenant_change){ 0 }, err);
}

int service_create_key(struct service *service, const struct caller *caller, const char *tenant,
                       struct key_record *record, char secret[KEY_SECRET_SIZE], struct error *err)
{
    struct principal who;
    if (service_authorize(service, caller, MAY_ADMINISTER, &who, err) < 0 ||
        (tenant && principal_reach(&who, tenant, err) < 0) ||
        limit_expiry(service, &who, record, err) < 0)
        return -1;
    TEXT_COPY(record->tenant, tenant ?: who.tenant);
    key_mint(record, secret);
    if (record_change(service, &who, record, false, err) < 0 ||
        ensure_tenant(service, record->tenant, err) < 0)
        return -1;
    return keys_add(service->keys, record, err);
}

static void append_key(void *out, const struct key_record *record)
{
    buffer_append(out, record, sizeof(*record));
}

int service_list_keys(struct service *service, const struct caller *caller,
                      struct list_cursor after, size_t limit, struct buffer *out, struct error *err)
{
    struct principal who;
    const char *tenant = caller->tenant;
    if (service_authorize(service, caller, MAY_ADMINISTER, &who, err) < 0 ||
        principal_scope(&who, &tenant, err) < 0)
        return -1;
    return catalog_each_key(service->catalog, tenant, after, (int64_t)limit, append_key, out, err);
}

int service_revoke_key(struct service *service, const struct caller *caller, const char *id,
                       struct error *err)
{
    struct principal who;
    struct key_record key;
    if (service_authorize(service, caller, MAY_ADMINISTER, &who, err) < 0)
        return -1;
    if (who.is_operator && text_equal(id, OPERATOR_KEY_ID))
        return error_set(err, ERROR_INVALID,
                         "the operator's key cannot be revoked: start the server with another");
    if (!keys_find(service->keys, id, &key) || !principal_sees(&who, key.tenant))
        return error_set(err, ERROR_NOT_FOUND, "key \"%.100s\" was not found", id);
    if (!key.revoked_at && record_change(service, &who, &key, true, err) < 0)
        return -1;
    return keys_revoke(service->keys, id, caller->client_fd, err);
}
