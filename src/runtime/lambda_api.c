#include "runtime/lambda_api.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/thread.h"
#include "http/fetch.h"
#include "http/url.h"
#include "store/digest.h"

#define API_VERSION "/2025-09-09"
#define REPLY_LIMIT (1 * MiB)
#define ATTEMPT_PATIENCE (15 * SECOND)
#define FIRST_PAUSE (100 * MILLISECOND)
#define LONGEST_PAUSE (4 * SECOND)
#define CANCEL_INTERVAL (50 * MILLISECOND)

/* AWS's default quotas, a second. Each is its own burst too. */
static const int64_t rates[LAMBDA_PACE_COUNT] = {
    [LAMBDA_RUN] = 5,        [LAMBDA_GET] = 100,  [LAMBDA_SUSPEND] = 2, [LAMBDA_RESUME] = 5,
    [LAMBDA_TERMINATE] = 10, [LAMBDA_TOKEN] = 50, [LAMBDA_IMAGE] = 2,
};

struct lambda_api {
    struct sigv4_signer signer;
    char *origin;
    const char *host; /* within it */

    pthread_mutex_t lock;
    int64_t full_at[LAMBDA_PACE_COUNT]; /* when each bucket of tokens is full again */
};

struct lambda_api *lambda_api_open(const struct lambda_account *account, struct error *err)
{
    const struct sigv4_signer *signer = &account->signer;
    if (!signer->access_key || !signer->secret_key || !signer->region) {
        error_fill(err, ERROR_INVALID,
                   "Lambda needs AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION");
        return NULL;
    }
    AUTO_FREE char *origin = account->endpoint
                                 ? xstrdup(account->endpoint)
                                 : xasprintf("https://lambda.%s.amazonaws.com", signer->region);
    if (*origin && origin[strlen(origin) - 1] == '/')
        origin[strlen(origin) - 1] = '\0';
    const char *host = text_after(origin, "https://") ?: text_after(origin, "http://");
    if (!host || !url_is_host(host)) {
        error_fill(err, ERROR_INVALID,
                   "Lambda's endpoint \"%.200s\" is not like https://HOST[:PORT]: check %s", origin,
                   account->endpoint ? "spill.endpoint" : "AWS_REGION");
        return NULL;
    }
    struct lambda_api *api = xmalloc(sizeof(*api));
    *api = (struct lambda_api){ *signer, take_pointer(&origin), host };
    api->signer.service = "lambda";
    return api;
}

void lambda_api_close(struct lambda_api *api)
{
    if (api)
        free(api->origin);
    free(api);
}

char *lambda_api_name(const struct lambda_api *api, const char *resource)
{
    return xasprintf("arn:aws:lambda:%s:aws:%s", api->signer.region, resource);
}

static bool is_cancelled(const struct lambda_call *call)
{
    return call->cancelled && *call->cancelled;
}

/* False if the call is over by then. */
static bool wait_until(const struct lambda_call *call, int64_t time)
{
    if (time >= call->deadline)
        return false;
    for (int64_t left; !is_cancelled(call) && (left = time - clock_now()) > 0;)
        clock_sleep(MIN(left, CANCEL_INTERVAL));
    return !is_cancelled(call);
}

/* When the call may go. One that would be too late takes no token. */
static int64_t book(struct lambda_api *api, const struct lambda_call *call)
{
    int64_t now = clock_now();
    LOCK(&api->lock);
    int64_t full_at = MAX(api->full_at[call->pace], now) + SECOND / rates[call->pace];
    int64_t start = MAX(full_at - SECOND, now);
    if (start < call->deadline)
        api->full_at[call->pace] = full_at;
    return start;
}

/* Every service but S3 signs its path escaped twice. */
static char *path_of(const struct lambda_call *call, bool to_sign)
{
    AUTO_BUFFER struct buffer path = { 0 }, id = { 0 };
    buffer_printf(&path, API_VERSION "/%s%s", call->collection, call->id ? "/" : "");
    url_encode(&id, call->id ?: "");
    (to_sign ? url_encode : buffer_append_text)(&path, buffer_text(&id));
    buffer_printf(&path, "%s%s", call->action ? "/" : "", call->action ?: "");
    return xstrdup(buffer_text(&path));
}

static int send_once(struct lambda_api *api, const struct lambda_call *call,
                     struct fetch_reply *reply, struct error *err)
{
    AUTO_BUFFER struct buffer body = { 0 };
    if (call->body)
        json_append(&body, call->body);
    struct digest digest = digest_of(buffer_text(&body), body.len);
    struct digest_text body_digest = digest_format(&digest);
    AUTO_FREE char *path = path_of(call, false);
    AUTO_FREE char *signed_path = path_of(call, true);
    struct sigv4_request signable = { call->method, api->host, signed_path, call->query ?: "",
                                      body_digest.hex };
    AUTO_STRINGS struct strings headers = { 0 };
    sigv4_sign(&api->signer, &signable, clock_wall(), &headers);
    strings_add(&headers, "Content-Type: application/json");
    AUTO_FREE char *url =
        xasprintf("%s%s%s%s", api->origin, path, call->query ? "?" : "", signable.query);
    int64_t patience = deadline_in(ATTEMPT_PATIENCE);
    struct fetch_request request = {
        .method = call->method,
        .url = url,
        .headers = &headers,
        .body = call->body || text_equal(call->method, "POST") ? buffer_text(&body) : NULL,
        .body_len = body.len,
        .reach = REACH_EVERYWHERE,
        .body_limit = REPLY_LIMIT,
        .deadline = MIN(call->deadline, patience),
        .cancelled = call->cancelled,
    };
    return fetch(&request, reply, err);
}

/* By name, since a throttle may come as 400, and a gateway's 404 is not the service's. */
static void explain_refusal(const struct fetch_reply *reply, struct error *err)
{
    static const struct {
        const char *name;
        enum error_kind kind;
    } refusals[] = {
        { "ValidationException", ERROR_INVALID },
        { "ServiceQuotaExceededException", ERROR_EXHAUSTED },
        { "ResourceNotFoundException", ERROR_NOT_FOUND },
        { "ConflictException", ERROR_CONFLICT },
    };
    const char *type = fetch_header(reply, "x-amzn-ErrorType") ?: "";
    AUTO_FREE char *name = xstrndup(type, strcspn(type, ":"));
    enum error_kind kind = reply->status == 403 ? ERROR_FORBIDDEN : ERROR_UNAVAILABLE;
    for (size_t i = 0; i < ARRAY_LEN(refusals); i++) {
        if (text_equal(name, refusals[i].name))
            kind = refusals[i].kind;
    }
    AUTO_JSON json_t *body = json_parse_object(reply->body.data, reply->body.len, err);
    /* The words of a 403 may quote the signed request, with its session token. */
    const char *message = kind == ERROR_FORBIDDEN
                              ? "check the credentials, what IAM allows them, and that AWS_REGION "
                                "has Lambda MicroVMs"
                              : json_get_text(body, "message", "it gives no reason");
    error_fill(err, kind, "Lambda answers %ld%s%.60s: %.300s", reply->status, *name ? " " : "",
               name, message);
}

static json_t *attempt(struct lambda_api *api, const struct lambda_call *call, int64_t *pause,
                       struct error *err)
{
    AUTO_FETCHED struct fetch_reply reply = { 0 };
    json_t *answer = NULL;
    int result = send_once(api, call, &reply, err);
    if (result == 0 && reply.status / 100 != 2) {
        explain_refusal(&reply, err);
        *pause = MAX(*pause, fetch_pause_asked(&reply));
        if (reply.status < 500 && fetch_header(&reply, "x-amzn-ErrorType"))
            return NULL;
    } else if (result == 0 &&
               (answer = reply.body.len ? json_parse_object(reply.body.data, reply.body.len, err)
                                        : json_object())) {
        return answer;
    } else {
        error_fill(err, ERROR_UNAVAILABLE, "Lambda does not answer: %s", err->message);
    }
    if (call->in_doubt)
        *call->in_doubt = true;
    return NULL;
}

json_t *lambda_api_call(struct lambda_api *api, const struct lambda_call *call, struct error *err)
{
    error_fill(err, ERROR_UNAVAILABLE, "too many calls are waiting for Lambda's rate limit");
    for (int64_t longest = FIRST_PAUSE; wait_until(call, book(api, call));) {
        uint8_t chance;
        random_bytes(&chance, sizeof(chance));
        int64_t pause = longest / 2 + longest / 2 * chance / UINT8_MAX;
        json_t *answer = attempt(api, call, &pause, err);
        if (answer || err->kind != ERROR_UNAVAILABLE || !wait_until(call, deadline_in(pause)))
            return answer;
        longest = MIN(2 * longest, LONGEST_PAUSE);
    }
    return NULL;
}
