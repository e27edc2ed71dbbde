/*
 * A remote in a bucket. Of S3's XML it needs only the text of a few elements, and a prefix may hold
 * no character that XML escapes, so there is no parser.
 */
#include <inttypes.h>

#include "base/clock.h"
#include "base/memory.h"
#include "http/fetch.h"
#include "http/url.h"
#include "store/digest.h"
#include "store/remote/layout.h"
#include "store/remote/remote.h"
#include "store/remote/sigv4.h"

#define PART_SIZE (8 * MiB)
#define PART_THREADS 4
#define PAGE_KEYS "1000"
#define XML_LIMIT (16 * MiB)
#define SLOWEST_RATE (64 * KiB) /* a second */
#define REQUEST_PATIENCE (20 * SECOND)
#define BUCKET_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789.-"

struct s3 {
    struct remote_store base;
    json_t *settings; /* which the signer borrows from */
    struct sigv4_signer signer;
    const char *scheme;
    char *host;
    char *root;   /* the bucket's path: "/BUCKET", or empty if the host names it */
    char *prefix; /* empty, or ending in a slash */
};

struct s3_request {
    const char *method;
    const char *key;   /* NULL for the bucket */
    const char *query; /* escaped and sorted, or NULL */
    const void *body;
    size_t body_len;
    const struct remote_range *range; /* of an object; NULL if the reply is XML */
};

static struct s3 *s3_of(struct remote_store *remote)
{
    return CONTAINER_OF(remote, struct s3, base);
}

/* The text of the next such element from *cursor on, which then points past it; or NULL. */
static char *xml_next(const char **cursor, const char *name)
{
    AUTO_FREE char *open = xasprintf("<%s>", name);
    AUTO_FREE char *close = xasprintf("</%s>", name);
    const char *start = strstr(*cursor, open);
    const char *end = start ? strstr(start, close) : NULL;
    if (!end)
        return NULL;
    *cursor = end;
    start += strlen(open);
    return xstrndup(start, end - start);
}

/* The text of the first such element, or an empty string. */
static char *xml_text(const char *xml, const char *name)
{
    return xml_next(&xml, name) ?: xstrdup("");
}

static int refusal(const struct s3 *s3, const struct s3_request *request,
                   const struct fetch_reply *reply, struct error *err)
{
    AUTO_FREE char *code = xml_text(buffer_text(&reply->body), "Code");
    AUTO_FREE char *message = xml_text(buffer_text(&reply->body), "Message");
    const char *token = s3->signer.session_token;
    if (strstr(message, s3->signer.access_key) || (token && strstr(message, token)))
        *message = '\0'; /* it may end in a log */
    long status = reply->status;
    enum error_kind kind = ERROR_DISCONNECTED;
    const char *advice = "";
    if (status == 404 && !text_equal(code, "NoSuchBucket")) {
        kind = ERROR_NOT_FOUND;
    } else if (status == 401 || status == 403 || text_equal(code, "ExpiredToken")) {
        kind = ERROR_FORBIDDEN;
        advice = "; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
    } else if (status / 100 == 3) {
        kind = ERROR_INVALID;
        advice = "; check AWS_REGION";
    } else if (status / 100 == 4 && status != 408 && status != 429 &&
               !text_equal(code, "RequestTimeout")) {
        kind = ERROR_INVALID;
    }
    return error_set(err, kind, "%s %s: HTTP %ld %.60s: %.200s%s", request->method,
                     request->key ?: "the bucket", status, code, message, advice);
}

static char *path_of(const struct s3 *s3, const char *key)
{
    AUTO_FREE char *name = xasprintf("%s%s", key ? s3->prefix : "", key ?: "");
    AUTO_STRINGS struct strings segments = { 0 };
    strings_split(&segments, name, "/");
    AUTO_BUFFER struct buffer path = { 0 };
    buffer_append_text(&path, s3->root);
    for (size_t i = 0; i < segments.count; i++) {
        buffer_append_text(&path, "/");
        url_encode(&path, segments.items[i]);
    }
    return xstrdup(path.len ? buffer_text(&path) : "/");
}

/* Any reply but a success is a failure. */
static int send_request(struct s3 *s3, const struct s3_request *request, struct fetch_reply *reply,
                        struct error *err)
{
    const struct remote_range *range = request->range;
    struct digest digest = digest_of(request->body ?: "", request->body_len);
    struct digest_text body_digest = digest_format(&digest);
    AUTO_FREE char *path = path_of(s3, request->key);
    struct sigv4_request signable = { request->method, s3->host, path, request->query ?: "",
                                      body_digest.hex };
    AUTO_FREE char *url = xasprintf("%s%s%s%s%s", s3->scheme, s3->host, path,
                                    request->query ? "?" : "", signable.query);
    AUTO_STRINGS struct strings headers = { 0 };
    sigv4_sign(&s3->signer, &signable, clock_wall(), &headers);
    if (request->body)
        strings_add(&headers, "Content-Type: application/octet-stream");
    if (range && !range->whole)
        strings_addf(&headers, "Range: bytes=%" PRIu64 "-%" PRIu64, range->offset,
                     range->offset + range->len - 1);

    int64_t retry_until = deadline_in(REQUEST_PATIENCE);
    size_t most = MAX(request->body_len, range ? range->len : 0);
    struct fetch_request attempt = {
        .method = request->method,
        .url = url,
        .headers = &headers,
        .body = request->body,
        .body_len = request->body_len,
        .reach = REACH_EVERYWHERE,
        .body_limit = range ? range->len : XML_LIMIT,
        .deadline = retry_until + (int64_t)MIN(most / SLOWEST_RATE, 3600) * SECOND,
        .cancelled = &s3->base.stopping,
    };
    for (unsigned tries = 0;; tries++) {
        int result = fetch(&attempt, reply, err);
        if (s3->base.stopping || !fetch_should_retry(result, reply, err, tries, retry_until))
            return result < 0 || reply->status / 100 == 2 ? result
                                                          : refusal(s3, request, reply, err);
    }
}

static int send_only(struct s3 *s3, const struct s3_request *request, struct error *err)
{
    AUTO_FETCHED struct fetch_reply reply = { 0 };
    return send_request(s3, request, &reply, err);
}

/* Each pair is a name and its value, the names sorted. Those whose value is NULL are left out. */
static char *query_of(const char *const pairs[][2], size_t count)
{
    AUTO_BUFFER struct buffer query = { 0 };
    for (size_t i = 0; i < count; i++) {
        if (!pairs[i][1])
            continue;
        buffer_printf(&query, "%s%s=", query.len ? "&" : "", pairs[i][0]);
        url_encode(&query, pairs[i][1]);
    }
    return xstrdup(buffer_text(&query));
}

#define QUERY(...)                                    \
    query_of((const char *const[][2]){ __VA_ARGS__ }, \
             ARRAY_LEN(((const char *[][2]){ __VA_ARGS__ })))

static int s3_get(struct remote_store *remote, const char *key, struct remote_range range,
                  struct buffer *out, struct error *err)
{
    AUTO_FETCHED struct fetch_reply reply = { 0 };
    if (send_request(s3_of(remote), &(struct s3_request){ "GET", key, .range = &range }, &reply,
                     err) < 0)
        return -1;
    buffer_append(out, buffer_text(&reply.body), reply.body.len);
    return 0;
}

struct multipart {
    struct s3 *s3;
    const char *key;
    const struct buffer *data;
    char *id;
    char **etags;
};

static int put_part(void *context, size_t index, struct error *err)
{
    struct multipart *upload = context;
    AUTO_FREE char *number = xasprintf("%zu", index + 1);
    AUTO_FREE char *query = QUERY({ "partNumber", number }, { "uploadId", upload->id });
    size_t offset = index * PART_SIZE;
    struct s3_request request = { "PUT", upload->key, query, upload->data->data + offset,
                                  MIN(PART_SIZE, upload->data->len - offset) };
    AUTO_FETCHED struct fetch_reply reply = { 0 };
    if (send_request(upload->s3, &request, &reply, err) < 0)
        return -1;
    upload->etags[index] = xstrdup(fetch_header(&reply, "ETag") ?: "");
    return 0;
}

static int put_parts(struct multipart *upload, struct error *err)
{
    size_t count = howmany(upload->data->len, PART_SIZE);
    AUTO_FREE char **etags = upload->etags = xcalloc(count, sizeof(char *));
    int result = thread_try_each(count, PART_THREADS, put_part, upload, err);
    AUTO_BUFFER struct buffer list = { 0 };
    buffer_append_text(&list, "<CompleteMultipartUpload>");
    for (size_t i = 0; i < count; free(etags[i++]))
        buffer_printf(&list, "<Part><PartNumber>%zu</PartNumber><ETag>%s</ETag></Part>", i + 1,
                      etags[i] ?: "");
    buffer_append_text(&list, "</CompleteMultipartUpload>");

    AUTO_FREE char *query = QUERY({ "uploadId", upload->id });
    struct s3_request request = { "POST", upload->key, query, list.data, list.len };
    AUTO_FETCHED struct fetch_reply reply = { 0 };
    if (result < 0 || send_request(upload->s3, &request, &reply, err) < 0)
        return -1;
    /* This one request can fail after its 200 has been sent. */
    bool complete = strstr(buffer_text(&reply.body), "<CompleteMultipartUploadResult");
    return complete ? 0 : refusal(upload->s3, &request, &reply, err);
}

static void abort_upload(struct s3 *s3, const char *key, const char *id)
{
    AUTO_FREE char *query = QUERY({ "uploadId", id });
    struct error ignored; /* it is there for the next `ramet gc` */
    send_only(s3, &(struct s3_request){ "DELETE", key, query }, &ignored);
}

static int s3_put(struct remote_store *remote, const char *key, const struct buffer *data,
                  struct error *err)
{
    struct s3 *s3 = s3_of(remote);
    if (data->len <= PART_SIZE)
        return send_only(s3, &(struct s3_request){ "PUT", key, NULL, buffer_text(data), data->len },
                         err);

    AUTO_FETCHED struct fetch_reply reply = { 0 };
    if (send_request(s3, &(struct s3_request){ "POST", key, "uploads=", "" }, &reply, err) < 0)
        return -1;
    AUTO_FREE char *id = xml_text(buffer_text(&reply.body), "UploadId");
    if (put_parts(&(struct multipart){ s3, key, data, id }, err) == 0)
        return 0;
    abort_upload(s3, key, id);
    return -1;
}

static int s3_remove(struct remote_store *remote, const char *key, struct error *err)
{
    return send_only(s3_of(remote), &(struct s3_request){ "DELETE", key }, err);
}

static int64_t xml_time(const char *xml, const char *name)
{
    AUTO_FREE char *text = xml_text(xml, name);
    int64_t time;
    return clock_parse(text, &time) ? time : clock_wall();
}

static void visit_contents(const struct s3 *s3, const char *xml, remote_visit_fn *visit,
                           void *context)
{
    for (char *item; (item = xml_next(&xml, "Contents")); free(item)) {
        AUTO_FREE char *name = xml_text(item, "Key");
        AUTO_FREE char *size = xml_text(item, "Size");
        AUTO_FREE char *etag = xml_text(item, "ETag");
        struct remote_object object = { text_after(name, s3->prefix), 0,
                                        xml_time(item, "LastModified"), etag };
        text_to_u64(size, UINT64_MAX, &object.size);
        if (object.key && *object.key && name[strlen(name) - 1] != '/')
            visit(context, &object);
    }
}

static int s3_list(struct remote_store *remote, const char *folder, remote_visit_fn *visit,
                   void *context, struct error *err)
{
    struct s3 *s3 = s3_of(remote);
    AUTO_FREE char *prefix = xasprintf("%s%s", s3->prefix, folder);
    AUTO_FREE char *token = NULL;
    for (;;) {
        AUTO_FREE char *query = QUERY({ "continuation-token", token }, { "list-type", "2" },
                                      { "max-keys", PAGE_KEYS }, { "prefix", prefix });
        AUTO_FETCHED struct fetch_reply reply = { 0 };
        if (send_request(s3, &(struct s3_request){ "GET", NULL, query }, &reply, err) < 0)
            return -1;
        const char *xml = buffer_text(&reply.body);
        AUTO_FREE char *truncated = xml_text(xml, "IsTruncated");
        AUTO_FREE char *previous = take_pointer(&token);
        token = xml_text(xml, "NextContinuationToken");
        bool last = text_equal(truncated, "false");
        /* Whoever lists takes what is absent for deleted, so a doubtful list is none. */
        if (!strstr(xml, "</ListBucketResult>") ||
            (!last && (!*token || text_equal(token, previous ?: ""))))
            return error_set(err, ERROR_INVALID, "its endpoint does not list a bucket as S3 does");
        visit_contents(s3, xml, visit, context);
        if (last)
            return 0;
    }
}

/* One page, of up to a thousand; the next run takes the next. */
static int s3_discard_drafts(struct remote_store *remote, int64_t before, struct error *err)
{
    struct s3 *s3 = s3_of(remote);
    AUTO_FREE char *query = QUERY({ "prefix", s3->prefix }, { "uploads", "" });
    AUTO_FETCHED struct fetch_reply reply = { 0 };
    if (send_request(s3, &(struct s3_request){ "GET", NULL, query }, &reply, err) < 0)
        return -1;
    const char *xml = buffer_text(&reply.body);
    for (char *item; (item = xml_next(&xml, "Upload")); free(item)) {
        AUTO_FREE char *name = xml_text(item, "Key");
        AUTO_FREE char *id = xml_text(item, "UploadId");
        const char *key = text_after(name, s3->prefix);
        bool ours = key && (text_after(key, REMOTE_PACKS) || text_after(key, REMOTE_TABLES) ||
                            text_after(key, REMOTE_MANIFESTS));
        if (ours && xml_time(item, "Initiated") < before)
            abort_upload(s3, key, id);
    }
    return 0;
}

static void s3_close(struct remote_store *remote)
{
    struct s3 *s3 = s3_of(remote);
    json_decref(s3->settings);
    free(s3->host);
    free(s3->root);
    free(s3->prefix);
    free(s3);
}

static const struct remote_ops s3_ops = {
    .get = s3_get,
    .put = s3_put,
    .remove = s3_remove,
    .list = s3_list,
    .discard_drafts = s3_discard_drafts,
    .close = s3_close,
};

static int set_prefix(struct s3 *s3, const char *path, struct error *err)
{
    AUTO_STRINGS struct strings segments = { 0 };
    AUTO_BUFFER struct buffer prefix = { 0 };
    strings_split(&segments, path, "/");
    for (size_t i = 0; i < segments.count; i++)
        buffer_printf(&prefix, "%s/", segments.items[i]);
    if (strpbrk(path, "<>&\"'\t\r\n") || strings_contain(&segments, ".") ||
        strings_contain(&segments, ".."))
        return error_set(err, ERROR_INVALID,
                         "the prefix in store.remote cannot hold <, >, &, quotes, \".\" or \"..\"");
    s3->prefix = xstrdup(buffer_text(&prefix));
    return 0;
}

static int set_address(struct s3 *s3, const char *bucket, struct error *err)
{
    if (!*bucket || bucket[strspn(bucket, BUCKET_CHARACTERS)])
        return error_set(err, ERROR_INVALID,
                         "the bucket in store.remote takes only a-z, 0-9, '.' and '-'");
    AUTO_FREE char *amazon = xasprintf("https://s3.%s.amazonaws.com", s3->signer.region);
    const char *endpoint = json_get_text(s3->settings, "endpoint", amazon);
    s3->scheme = text_after(endpoint, "http://") ? "http://" : "https://";
    const char *rest = text_after(endpoint, s3->scheme) ?: "";
    AUTO_FREE char *host = xstrndup(rest, strcspn(rest, "/"));
    if (!url_is_host(host) || strlen(rest) > strlen(host) + 1)
        return error_set(err, ERROR_INVALID,
                         "store.s3_endpoint takes http://HOST[:PORT] or https://HOST[:PORT]");

    /* Amazon's certificate does not cover a bucket with a dot in its name. */
    const char *usual = endpoint == amazon && !strchr(bucket, '.') ? "virtual" : "path";
    const char *style = json_get_text(s3->settings, "addressing", usual);
    bool by_path = text_equal(style, "path");
    if (!by_path && !text_equal(style, "virtual"))
        return error_set(err, ERROR_INVALID, "store.s3_addressing takes path or virtual");
    s3->host = by_path ? xstrdup(host) : xasprintf("%s.%s", bucket, host);
    s3->root = by_path ? xasprintf("/%s", bucket) : xstrdup("");
    return 0;
}

static int set_signer(struct s3 *s3, struct error *err)
{
    s3->signer = (struct sigv4_signer){
        .access_key = json_get_text(s3->settings, "accessKey", NULL),
        .secret_key = json_get_text(s3->settings, "secretKey", NULL),
        .session_token = json_get_text(s3->settings, "sessionToken", NULL),
        .region = json_get_text(s3->settings, "region", "us-east-1"),
        .service = "s3",
    };
    if (!s3->signer.access_key || !s3->signer.secret_key)
        return error_set(err, ERROR_INVALID,
                         "store.remote needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; sudo "
                         "passes them on only with --preserve-env");
    return 0;
}

struct remote_store *s3_open(const char *location, const json_t *settings, struct error *err)
{
    struct s3 *s3 = xmalloc(sizeof(*s3));
    *s3 = (struct s3){ .base.ops = &s3_ops, .settings = json_deep_copy(settings) };
    AUTO_FREE char *bucket = xstrndup(location, strcspn(location, "/"));
    if (set_signer(s3, err) == 0 && set_address(s3, bucket, err) == 0 &&
        set_prefix(s3, location + strlen(bucket), err) == 0)
        return &s3->base;
    s3_close(&s3->base);
    return NULL;
}
