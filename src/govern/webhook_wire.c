/*
 * Names and payloads follow E2B's, so that a receiver written for it works here. A request carries
 * its signature too, and beside it that of Standard Webhooks, which also covers the time.
 */
#include "govern/webhook_wire.h"

#include <inttypes.h>

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/memory.h"

#define PATIENCE (15 * SECOND)

/* Standard Webhooks' mark of a secret that is the base64 of the key. */
#define SECRET_PREFIX "whsec_"
#define KEY_BYTES 32
#define SHORTEST_KEY 16

static const char *const event_names[] = {
    [WEBHOOK_SANDBOX_CREATED] = "sandbox.lifecycle.created",
    [WEBHOOK_SANDBOX_UPDATED] = "sandbox.lifecycle.updated",
    [WEBHOOK_SANDBOX_PAUSED] = "sandbox.lifecycle.paused",
    [WEBHOOK_SANDBOX_RESUMED] = "sandbox.lifecycle.resumed",
    [WEBHOOK_SANDBOX_CHECKPOINTED] = "sandbox.lifecycle.checkpointed",
    [WEBHOOK_SANDBOX_ROLLED_BACK] = "sandbox.lifecycle.rolled_back",
    [WEBHOOK_SANDBOX_KILLED] = "sandbox.lifecycle.killed",
    [WEBHOOK_APPROVAL_REQUESTED] = "approval.requested",
    [WEBHOOK_APPROVAL_DECIDED] = "approval.decided",
    [WEBHOOK_POLICY_UPDATED] = "policy.updated",
    [WEBHOOK_TEST] = "webhook.test",
};

/* Settings */

void webhook_record_init(struct webhook_record *record, const char *tenant)
{
    *record = (struct webhook_record){ .enabled = true, .created_at = clock_wall() };
    random_id(record->id);
    TEXT_COPY(record->tenant, tenant);

    uint8_t key[KEY_BYTES];
    random_bytes(key, sizeof(key));
    AUTO_BUFFER struct buffer secret = { 0 };
    buffer_append_text(&secret, SECRET_PREFIX);
    base64_encode(&secret, key, sizeof(key));
    TEXT_COPY(record->secret, buffer_text(&secret));
}

static bool read_key(const char *secret, struct buffer *key)
{
    const char *encoded = text_after(secret, SECRET_PREFIX);
    if (!encoded)
        buffer_append_text(key, secret);
    return (!encoded || base64_decode(key, encoded)) && key->len >= SHORTEST_KEY;
}

/* No name is a part of another. */
static bool is_listed(const char *list, enum webhook_event event)
{
    return strstr(list, event_names[event]);
}

static int add_event(struct buffer *list, const char *name, struct error *err)
{
    AUTO_BUFFER struct buffer known = { 0 };
    for (enum webhook_event event = 0; event < WEBHOOK_TEST; event++) {
        buffer_printf(&known, "%s%s", event ? ", " : "", event_names[event]);
        if (!text_equal(name, event_names[event]))
            continue;
        if (!is_listed(buffer_text(list), event))
            buffer_printf(list, "%s%s", list->len ? " " : "", name);
        return 0;
    }
    return error_set(err, ERROR_INVALID, "\"events\": there is no \"%.100s\"; there are %s", name,
                     buffer_text(&known));
}

int webhook_record_change(struct webhook_record *record, const struct webhook_settings *settings,
                          struct error *err)
{
    AUTO_BUFFER struct buffer key = { 0 };
    if (settings->secret && !read_key(settings->secret, &key))
        return error_set(err, ERROR_INVALID,
                         "\"signatureSecret\" must have at least %d bytes, or be \"" SECRET_PREFIX
                         "\" and the base64 of that many",
                         SHORTEST_KEY);
    if (settings->url && fetch_check_url(settings->url, REACH_INTERNET, err) < 0)
        return error_set(err, ERROR_INVALID, "\"url\": %s", err->message);
    AUTO_BUFFER struct buffer events = { 0 };
    for (size_t i = 0; i < json_array_size(settings->events); i++) {
        if (add_event(&events, json_string_value(json_array_get(settings->events, i)), err) < 0)
            return -1;
    }

    if (settings->name)
        TEXT_COPY(record->name, settings->name);
    if (settings->url)
        TEXT_COPY(record->url, settings->url);
    if (settings->secret)
        TEXT_COPY(record->secret, settings->secret);
    if (json_is_array(settings->events))
        TEXT_COPY(record->events, buffer_text(&events));
    if (json_is_boolean(settings->enabled))
        record->enabled = json_is_true(settings->enabled);
    return 0;
}

bool webhook_record_takes(const struct webhook_record *record, enum webhook_event event)
{
    return !*record->events || is_listed(record->events, event);
}

json_t *webhook_record_events(const struct webhook_record *record)
{
    json_t *names = json_array();
    for (enum webhook_event event = 0; event < WEBHOOK_TEST; event++) {
        if (webhook_record_takes(record, event))
            json_array_append_new(names, json_string(event_names[event]));
    }
    return names;
}

/* Payloads */

json_t *webhook_fields_of_sandbox(enum webhook_event event, const struct sandbox_record *sandbox)
{
    char end[RFC3339_SIZE];
    json_t *data = json_pack(
        "{so ss* ss* ss* so*}", "sandbox_metadata",
        json_incref(sandbox->options.metadata) ?: json_object(), "parent_id",
        *sandbox->parent_id ? sandbox->parent_id : NULL, "set_timeout",
        event == WEBHOOK_SANDBOX_UPDATED ? clock_format(sandbox->end_at, end) : NULL, "kill_reason",
        event == WEBHOOK_SANDBOX_KILLED ? end_reason_name(sandbox->end_reason) : NULL,
        "kill_detail", sandbox->end_detail ? json_text(sandbox->end_detail) : NULL);
    return json_pack("{ss ss so}", "sandbox_id", sandbox->id, "sandbox_template_id",
                     sandbox->template_id, "event_data", data);
}

json_t *webhook_fields_of_data(json_t *data)
{
    return json_pack("{ss* sO}", "sandbox_id", json_get_text(data, "sandboxID", NULL), "event_data",
                     data);
}

static char *random_uuid(char out[UUID_SIZE])
{
    uint8_t bytes[UUID_BYTES];
    random_bytes(bytes, sizeof(bytes));
    return text_uuid(out, bytes);
}

struct delivery_record webhook_compose(const char *tenant, enum webhook_event event, json_t *fields)
{
    struct delivery_record delivery = { .created_at = clock_wall() };
    char time[RFC3339_SIZE];
    AUTO_JSON json_t *payload =
        json_pack("{ss ss ss ss ss}", "version", "v2", "id", random_uuid(delivery.event_id), "type",
                  event_names[event], "timestamp", clock_format(delivery.created_at, time),
                  "sandbox_team_id", tenant);
    json_object_update_new(payload, fields);
    AUTO_BUFFER struct buffer body = { 0 };
    json_append(&body, payload);
    delivery.body = xstrdup(buffer_text(&body));
    return delivery;
}

/* Requests */

static void sign_as_standard(struct strings *headers, const struct webhook_record *record,
                             const struct delivery_record *delivery)
{
    int64_t now = clock_wall() / SECOND;
    AUTO_FREE char *signed_text =
        xasprintf("%s.%" PRId64 ".%s", delivery->event_id, now, delivery->body);
    AUTO_BUFFER struct buffer key = { 0 };
    AUTO_BUFFER struct buffer signature = { 0 };
    uint8_t digest[SHA256_DIGEST_LENGTH] = { 0 };
    read_key(record->secret, &key);
    HMAC(EVP_sha256(), key.data, (int)key.len, (const uint8_t *)signed_text, strlen(signed_text),
         digest, NULL);
    base64_encode(&signature, digest, sizeof(digest));
    strings_addf(headers, "webhook-id: %s", delivery->event_id);
    strings_addf(headers, "webhook-timestamp: %" PRId64, now);
    strings_addf(headers, "webhook-signature: v1,%s", buffer_text(&signature));
}

static void sign_as_e2b(struct strings *headers, const struct webhook_record *record,
                        const struct delivery_record *delivery)
{
    AUTO_FREE char *signed_text = xasprintf("%s%s", record->secret, delivery->body);
    AUTO_BUFFER struct buffer signature = { 0 };
    uint8_t digest[SHA256_DIGEST_LENGTH] = { 0 };
    char attempt[UUID_SIZE];
    SHA256((const uint8_t *)signed_text, strlen(signed_text), digest);
    base64_encode(&signature, digest, sizeof(digest));
    strings_addf(headers, "e2b-webhook-id: %s", record->id);
    strings_addf(headers, "e2b-delivery-id: %s", random_uuid(attempt));
    strings_add(headers, "e2b-signature-version: v1");
    strings_addf(headers, "e2b-signature: %.*s", (int)strcspn(buffer_text(&signature), "="),
                 buffer_text(&signature));
}

int webhook_post(const struct webhook_record *record, const struct delivery_record *delivery,
                 const atomic_bool *cancelled, struct fetch_reply *reply, struct error *err)
{
    AUTO_STRINGS struct strings headers = { 0 };
    strings_add(&headers, "Content-Type: application/json");
    sign_as_standard(&headers, record, delivery);
    sign_as_e2b(&headers, record, delivery);
    const struct fetch_request request = {
        .method = "POST",
        .url = record->url,
        .headers = &headers,
        .body = delivery->body,
        .body_len = strlen(delivery->body),
        .body_limit = 16 * KiB,
        .deadline = deadline_in(PATIENCE),
        .cancelled = cancelled,
    };
    /* Only the status counts, and none of the body is told: it would make this a way to read. */
    int result = fetch(&request, reply, err);
    if (reply->status / 100 == 2)
        return 0;
    if (result < 0)
        return -1;
    return error_set(err, ERROR_DISCONNECTED, "the receiver answered %ld", reply->status);
}
