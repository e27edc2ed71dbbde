/* GET /files. */
#include <ctype.h>
#include <inttypes.h>
#include <limits.h>

#include "api/envd_call.h"
#include "api/range.h"
#include "service/files.h"

static void add_file_headers(struct http_request *request, const struct download *download)
{
    AUTO_BUFFER struct buffer name = { 0 };
    const unsigned char *bytes = (const unsigned char *)envd_file_name(download->path);
    for (size_t i = 0; i < NAME_MAX && bytes[i]; i++) {
        if (isalnum(bytes[i]) || strchr("-._", bytes[i]))
            buffer_append(&name, &bytes[i], 1);
        else
            buffer_printf(&name, "%%%02X", bytes[i]);
    }
    http_add_header(request, "Content-Disposition", "attachment; filename*=UTF-8''%s",
                    buffer_text(&name));
    if (download->size != SIZE_UNKNOWN)
        http_add_header(request, "Accept-Ranges", "bytes");
    api_defuse_guest_bytes(request);
}

/* The head leaves with the first bytes, so a failure before them is still a proper error. */
static int send_contents(struct http_request *request, int status, struct transfer *transfer,
                         struct error *err)
{
    const struct download *download = &transfer->download;
    int64_t length =
        download->remaining == SIZE_UNKNOWN ? HTTP_CHUNKED : (int64_t)download->remaining;
    const uint8_t *data;
    ssize_t len = transfer_read(transfer, &data, err);
    if (len < 0)
        return -1;
    http_begin(request, status, BYTES_TYPE, length);
    while (len > 0) {
        if (http_write(request, data, len, err) < 0)
            return -1;
        len = transfer_read(transfer, &data, err);
    }
    if (len == 0)
        http_end(request, NULL, 0);
    return (int)len;
}

int envd_download(struct envd_call *call, struct error *err)
{
    const char *path = url_query_get(&call->query, "path") ?: "";

    /* No validator is ever sent, so none that If-Range names can match. */
    const char *header =
        http_header(call->request, "If-Range") ? NULL : http_header(call->request, "Range");
    AUTO_TRANSFER struct transfer transfer = { 0 };
    /* Which bytes a range stands for depends on the size, which an empty read tells. */
    if (service_download(call->service, &call->visitor, path, &transfer, err) < 0 ||
        (header && transfer_open(&transfer, (struct file_range){ 0 }, err) < 0))
        return -1;
    uint64_t size = header ? transfer.download.size : SIZE_UNKNOWN;
    struct file_range range = { .length = UINT64_MAX };
    enum range_verdict verdict =
        size == SIZE_UNKNOWN ? RANGE_IGNORED : range_parse(header, size, &range);
    if (verdict == RANGE_UNSATISFIABLE) {
        http_add_header(call->request, "Content-Range", "bytes */%" PRIu64, size);
        api_reply_message(call->request, 416, "the range lies past the end of the file");
        return 0;
    }

    if (transfer_open(&transfer, range, err) < 0)
        return -1;
    if (verdict == RANGE_PART && transfer.download.remaining != range.length)
        return error_set(err, ERROR_CONFLICT, "the file has shrunk while it was being read");
    if (verdict == RANGE_PART)
        http_add_header(call->request, "Content-Range", "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64,
                        range.offset, range.offset + range.length - 1, transfer.download.size);
    add_file_headers(call->request, &transfer.download);
    return send_contents(call->request, verdict == RANGE_PART ? 206 : 200, &transfer, err);
}
