#include "api/upload.h"

#include "base/memory.h"

char *upload_url(const struct api *api, const struct http_request *request,
                 const struct upload_permit *permit)
{
    bool secure = api->tls || text_equal(http_header(request, "X-Forwarded-Proto") ?: "", "https");
    const char *node = api_node_id(api); /* where the build will look for it */
    return xasprintf("%s://%s" UPLOAD_PATH "%s?%s%s%sexpires=%jd&keyID=%s&signature=%s",
                     secure ? "https" : "http", http_header(request, "Host") ?: api_address(api),
                     permit->name, node ? "node=" : "", node ?: "", node ? "&" : "",
                     (intmax_t)permit->expires, permit->key_id, permit->signature);
}

/* Nothing is read before the signature has been accepted. */
static ssize_t read_body(void *request, const uint8_t **data, struct error *err)
{
    http_spare(request);
    return http_read(request, data, deadline_in(HTTP_BODY_TIMEOUT), err);
}

static int receive(struct api *api, struct http_request *request, struct error *err)
{
    static const char *const names[] = { "node", "expires", "keyID", "signature", NULL };
    AUTO_QUERY struct url_query query = { 0 };
    if (api_read_query(request, names, &query, err) < 0)
        return -1;
    uint64_t expires;
    if (!text_to_u64(url_query_get(&query, "expires") ?: "", INT64_MAX, &expires))
        return error_set(err, ERROR_UNAUTHENTICATED, "an upload needs the signed URL");
    if (request->content_length == HTTP_CHUNKED)
        return error_set(err, ERROR_INVALID, "an upload needs a Content-Length");

    struct upload_permit permit = { text_after(request->path, UPLOAD_PATH), (int64_t)expires };
    TEXT_COPY(permit.key_id, url_query_get(&query, "keyID") ?: OPERATOR_KEY_ID);
    const char *signature = url_query_get(&query, "signature") ?: "";
    TEXT_COPY(permit.signature, strlen(signature) < sizeof(permit.signature) ? signature : "");
    struct upload_source source = { request->content_length, read_body, request };
    return service_accept_upload(api->service, &permit, http_descriptor(request), source, err);
}

void upload_handle(struct api *api, struct http_request *request)
{
    struct error err;
    if (receive(api, request, &err) < 0)
        api_reply_error(request, &err);
    else
        http_reply(request, 200, NULL, NULL, 0);
}
