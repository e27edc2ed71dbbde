#include "store/remote/registry_login.h"

#include <strings.h>

#include "base/base64.h"
#include "base/memory.h"
#include "http/url.h"

#define TOKEN_REPLY_LIMIT (256 * KiB)
#define SHORTEST_SECRET 4 /* a shorter one is in any sentence */

static bool has_credentials(const json_t *description)
{
    return json_object_get(description, "username") ||
           json_object_get(description, "identityToken");
}

/* The words may end in a log, and a server may quote the request that it failed on. */
static bool quotes_secret(const char *words, const json_t *description, const char *authorization)
{
    const char *const secrets[] = { json_get_text(description, "password", ""),
                                    json_get_text(description, "identityToken", ""),
                                    *authorization ? strrchr(authorization, ' ') + 1 : "" };
    for (size_t i = 0; i < ARRAY_LEN(secrets); i++) {
        if (strlen(secrets[i]) >= SHORTEST_SECRET && strstr(words, secrets[i]))
            return true;
    }
    return false;
}

int registry_refusal(const json_t *description, const char *authorization,
                     const struct fetch_reply *reply, struct error *err)
{
    AUTO_JSON json_t *body = json_parse_object(buffer_text(&reply->body), reply->body.len, err);
    const json_t *first = json_array_get(json_object_get(body, "errors"), 0);
    const char *words = json_get_text(first, "message", json_get_text(body, "details", ""));
    if (quotes_secret(words, description, authorization))
        words = "";

    enum error_kind kind = ERROR_DISCONNECTED;
    const char *meaning = "the registry failed";
    bool denied = reply->status == 401 || reply->status == 403;
    if (denied && has_credentials(description)) {
        kind = ERROR_FORBIDDEN;
        meaning = "the registry denies access to these credentials";
    } else if (denied) {
        kind = ERROR_NOT_FOUND;
        meaning = "the registry does not have it, or wants credentials";
    } else if (reply->status == 404) {
        kind = ERROR_NOT_FOUND;
        meaning = "the registry does not have it";
    } else if (reply->status == 429) {
        kind = ERROR_EXHAUSTED;
        meaning = "the registry's rate limit is reached";
    } else if (reply->status / 100 != 5 && reply->status != 408) {
        kind = ERROR_INVALID;
        meaning = "the registry refuses the request";
    }
    AUTO_BUFFER struct buffer visible = { 0 };
    text_append_visible(&visible, words);
    return error_set(err, kind, "%s (HTTP %ld%s%.300s)", meaning, reply->status, *words ? ": " : "",
                     buffer_text(&visible));
}

bool registry_may_lead_to(const json_t *description, const char *url)
{
    return strncasecmp(url, "https://", strlen("https://")) == 0 ||
           text_after(json_get_text(description, "url", ""), "http://");
}

/* Takes a token or a quoted string, and gives what follows it. */
static const char *take_value(const char *text, struct buffer *out)
{
    if (*text != '"') {
        size_t len = strcspn(text, ", ");
        buffer_append(out, text, len);
        return text + len;
    }
    for (text++; *text && *text != '"'; text++) {
        text += text[0] == '\\' && text[1];
        buffer_append(out, text, 1);
    }
    return *text ? text + 1 : text;
}

/* A new string from a list like realm="...",service="...", or NULL. */
static char *find_parameter(const char *list, const char *name)
{
    for (const char *equals; (equals = strchr(list, '='));) {
        list += strspn(list, ", ");
        bool matches = list + strlen(name) == equals && strncasecmp(list, name, strlen(name)) == 0;
        AUTO_BUFFER struct buffer value = { 0 };
        list = take_value(equals + 1, &value);
        if (matches)
            return xstrdup(buffer_text(&value));
    }
    return NULL;
}

static char *basic_header(const json_t *description)
{
    AUTO_FREE char *pair = xasprintf("%s:%s", json_get_text(description, "username", ""),
                                     json_get_text(description, "password", ""));
    AUTO_BUFFER struct buffer encoded = { 0 };
    base64_encode(&encoded, pair, strlen(pair));
    return xasprintf("Authorization: Basic %s", buffer_text(&encoded));
}

static void add_field(struct buffer *form, const char *name, const char *value)
{
    buffer_printf(form, "%s%s=", form->len ? "&" : "", name);
    url_encode(form, value);
}

/* An identity token is posted as OAuth has it; a password goes in a header of a GET. */
static int ask_for_token(const json_t *description, const char *realm, struct buffer *form,
                         const struct fetch_request *terms, struct fetch_reply *reply,
                         struct error *err)
{
    AUTO_STRINGS struct strings headers = { 0 };
    struct fetch_request request = {
        .url = realm,
        .headers = &headers,
        .reach = terms->reach,
        .reachable = terms->reachable,
        .body_limit = TOKEN_REPLY_LIMIT,
        .deadline = terms->deadline,
    };
    AUTO_FREE char *url = NULL;
    const char *identity = json_get_text(description, "identityToken", NULL);
    if (identity) {
        add_field(form, "grant_type", "refresh_token");
        add_field(form, "client_id", "ramet");
        add_field(form, "refresh_token", identity);
        request.method = "POST";
        request.body = form->data;
        request.body_len = form->len;
    } else {
        url = xasprintf("%s%c%s", realm, strchr(realm, '?') ? '&' : '?', buffer_text(form));
        request.url = url;
        AUTO_FREE char *basic = basic_header(description);
        if (has_credentials(description))
            strings_add(&headers, basic);
    }
    for (unsigned attempt = 0;; attempt++) {
        int result = fetch(&request, reply, err);
        if (!fetch_should_retry(result, reply, err, attempt, request.deadline))
            return result < 0 || reply->status == 200
                       ? result
                       : registry_refusal(description, headers.count ? headers.items[0] : "", reply,
                                          err);
    }
}

static char *bearer_header(const json_t *description, const char *parameters,
                           const struct fetch_request *terms, struct error *err)
{
    AUTO_FREE char *realm = find_parameter(parameters, "realm");
    AUTO_FREE char *service = find_parameter(parameters, "service");
    AUTO_FREE char *scope =
        find_parameter(parameters, "scope")
            ?: xasprintf("repository:%s:pull", json_get_text(description, "repository", ""));
    if (!realm || !registry_may_lead_to(description, realm)) {
        error_set(err, ERROR_INVALID, "the registry names no token service, or one without TLS");
        return NULL;
    }
    AUTO_BUFFER struct buffer form = { 0 };
    add_field(&form, "scope", scope);
    if (service)
        add_field(&form, "service", service);
    AUTO_FETCHED struct fetch_reply reply = { 0 };
    if (ask_for_token(description, realm, &form, terms, &reply, err) < 0) {
        error_wrap(err, "log in");
        return NULL;
    }
    AUTO_JSON json_t *body = json_parse_object(buffer_text(&reply.body), reply.body.len, err);
    const char *token = json_get_text(body, "token", json_get_text(body, "access_token", NULL));
    if (!token) {
        error_set(err, ERROR_INVALID, "the registry's token service gave no token");
        return NULL;
    }
    return xasprintf("Authorization: Bearer %s", token);
}

char *registry_login(const json_t *description, const char *challenge,
                     const struct fetch_request *terms, struct error *err)
{
    if (challenge && strncasecmp(challenge, "Bearer ", strlen("Bearer ")) == 0)
        return bearer_header(description, challenge + strlen("Bearer "), terms, err);
    if (has_credentials(description))
        return basic_header(description);
    registry_refusal(description, "", &(struct fetch_reply){ .status = 401 }, err);
    return NULL;
}
