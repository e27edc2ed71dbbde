/*
 * The route that pulls an image. It takes minutes, so its reply is a stream of JSON lines:
 * progress, and last the result or an error. A client that leaves stops nothing.
 */
#include "service/images.h"
#include "api/control.h"

const struct field pull_fields[] = {
    { "image", KIND_TEXT, .max = 8192, .required = true },
    { "name", KIND_TEXT, .max = 512 },
    { "username", KIND_TEXT, .max = 1024 },
    { "password", KIND_TEXT, .max = 16 * KiB },
    { 0 },
};

/* Takes the reference to the value. */
static void send_line(struct http_request *request, json_t *value)
{
    if (!http_reply_has_begun(request))
        http_begin(request, 200, "application/x-ndjson", HTTP_CHUNKED);
    AUTO_BUFFER struct buffer line = { 0 };
    json_append(&line, value);
    json_decref(value);
    buffer_append_text(&line, "\n");
    struct error ignored;
    http_write(request, line.data, line.len, &ignored);
}

static void send_progress(void *request, const char *line)
{
    send_line(request, json_pack("{so}", "progress", json_text(line)));
}

static const char *filled(const char *text)
{
    return *text ? text : NULL;
}

int control_pull(struct call *call, struct error *err)
{
    struct image_request image = {
        .reference = json_get_text(call->body, "image", NULL),
        .username = filled(json_get_text(call->body, "username", "")),
        .password = json_get_text(call->body, "password", ""),
        .progress = send_progress,
        .context = call->request,
    };
    if (*image.password && !image.username)
        return error_set(err, ERROR_INVALID, "\"password\" needs \"username\"");

    const char *name = filled(json_get_text(call->body, "name", ""));
    struct pulled pulled = { 0 };
    if (service_pull(call->service, &call->caller, &image, name, &pulled, err) == 0) {
        send_line(call->request, json_pack("{s{ss ss? ss?}}", "result", "digest", pulled.digest,
                                           "templateID", filled(pulled.template.id), "name", name));
        template_record_free(&pulled.template);
    } else if (http_reply_has_begun(call->request)) {
        json_t *body = api_error_body(api_status(err->kind), err->message);
        send_line(call->request, json_pack("{so}", "error", body));
    } else {
        return -1;
    }
    http_end(call->request, NULL, 0);
    return 0;
}
