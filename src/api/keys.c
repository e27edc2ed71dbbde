/* The routes for API keys. */
#include "service/keys.h"
#include "api/control.h"

int control_me(struct call *call, struct error *err)
{
    const struct principal *who = &call->who;
    return call_reply(call, 200,
                      json_pack("{ss ss ss sb}", "keyID", who->key_id, "tenant", who->tenant,
                                "role", role_name(who->role), "operator", who->is_operator));
}

static json_t *view_time(int64_t time)
{
    char text[RFC3339_SIZE];
    return time ? json_string(clock_format(time, text)) : json_null();
}

static json_t *view_key(const struct key_record *key)
{
    return json_pack("{ss ss ss so so so so}", "keyID", key->id, "tenant", key->tenant, "role",
                     role_name(key->role), "name", json_text(key->name), "createdAt",
                     view_time(key->created_at), "expiresAt", view_time(key->expires_at),
                     "revokedAt", view_time(key->revoked_at));
}

const struct field key_fields[] = {
    { "tenant", KIND_TEXT, .max = 512 },
    { "role", KIND_TEXT, .max = 512, .required = true },
    { "name", KIND_TEXT, .max = KEY_NAME_SIZE - 1 },
    { "expiresAt", KIND_TEXT, .max = 64 },
    { 0 },
};

static int read_key(const json_t *body, struct key_record *out, struct error *err)
{
    const char *role = json_get_text(body, "role", "");
    for (out->role = ROLE_ADMIN; !text_equal(role, role_name(out->role)); out->role++) {
        if (out->role == ROLE_VIEWER)
            return error_set(err, ERROR_INVALID,
                             "\"role\" must be admin, agent, approver or viewer, not \"%.100s\"",
                             role);
    }
    TEXT_COPY(out->name, json_get_text(body, "name", ""));
    const char *expiry = json_get_text(body, "expiresAt", NULL);
    if (expiry && !clock_parse(expiry, &out->expires_at))
        return error_set(err, ERROR_INVALID,
                         "\"expiresAt\" must be a time like 2030-01-31T12:00:00Z");
    if (expiry && out->expires_at <= clock_wall())
        return error_set(err, ERROR_INVALID, "\"expiresAt\" has passed already");
    /* As it is shown, so that a client can give it again. */
    out->expires_at -= out->expires_at % MILLISECOND;
    return 0;
}

int control_create_key(struct call *call, struct error *err)
{
    struct key_record record = { 0 };
    char secret[KEY_SECRET_SIZE];
    if (read_key(call->body, &record, err) < 0 ||
        service_create_key(call->service, &call->caller, json_get_text(call->body, "tenant", NULL),
                           &record, secret, err) < 0)
        return -1;
    json_t *view = view_key(&record);
    json_object_set_new(view, "key", json_string(secret));
    http_add_header(call->request, "Cache-Control", "no-store");
    return call_reply(call, 201, view);
}

int control_list_keys(struct call *call, struct error *err)
{
    size_t limit;
    struct list_cursor after = { 0 }, next = { 0 };
    AUTO_BUFFER struct buffer found = { 0 };
    if (call_read_paging(call, &limit, &after, err) < 0 ||
        service_list_keys(call->service, &call->caller, after, limit + 1, &found, err) < 0)
        return -1;
    json_t *rows = json_array();
    BUFFER_FOREACH (struct key_record, key, &found) {
        if (json_array_size(rows) < limit)
            json_array_append_new(rows, view_key(key));
        else
            next = list_cursor_at(key[-1].created_at, key[-1].id);
    }
    return call_reply_page(call, rows, &next);
}

int control_revoke_key(struct call *call, struct error *err)
{
    if (service_revoke_key(call->service, &call->caller, call->parameters[0], err) < 0)
        return -1;
    return call_reply(call, 204, NULL);
}
