#include "net/hello.h"

#include <string.h>

#include "base/cursor.h"

#define RECORD_HANDSHAKE 22
#define HANDSHAKE_CLIENT_HELLO 1
#define EXTENSION_SERVER_NAME 0
#define NAME_TYPE_HOST 0

static bool read_server_name(struct cursor extension, char name[NAME_SIZE])
{
    struct cursor list = cursor_vector(&extension, 2);
    uint32_t type = cursor_number(&list, 1);
    struct cursor host = cursor_vector(&list, 2);
    return type == NAME_TYPE_HOST && list.len == 0 && extension.len == 0 &&
           name_parse(host.data, host.len, name);
}

/* A second name is refused, because the server might believe the one that we did not. */
static bool read_hello(struct cursor hello, char name[NAME_SIZE])
{
    cursor_take(&hello, 2 + 32); /* version and random */
    cursor_vector(&hello, 1);    /* session id */
    cursor_vector(&hello, 2);    /* cipher suites */
    cursor_vector(&hello, 1);    /* compression methods */
    struct cursor extensions = cursor_vector(&hello, 2);

    unsigned names = 0;
    while (extensions.len > 0) {
        uint32_t type = cursor_number(&extensions, 2);
        struct cursor extension = cursor_vector(&extensions, 2);
        if (type == EXTENSION_SERVER_NAME && (++names > 1 || !read_server_name(extension, name)))
            return false;
    }
    return names == 1 && !extensions.overrun && hello.len == 0;
}

int hello_server_name(struct hello *progress, const void *data, size_t len, char name[NAME_SIZE],
                      struct error *err)
{
    /* The message may be cut into any number of records. */
    struct cursor in = { .data = data, .len = MIN(len, HELLO_LIMIT) };
    cursor_take(&in, progress->read);
    while (in.len > 0) {
        if (cursor_number(&in, 1) != RECORD_HANDSHAKE)
            return error_set(err, ERROR_INVALID, "it does not speak TLS");
        cursor_take(&in, 2); /* version */
        struct cursor record = cursor_vector(&in, 2);
        if (record.overrun)
            break;
        memcpy(progress->joined + progress->joined_len, record.data, record.len);
        progress->joined_len += record.len;
        progress->read = in.data - (const uint8_t *)data;

        struct cursor message = { .data = progress->joined, .len = progress->joined_len };
        uint32_t type = cursor_number(&message, 1);
        struct cursor hello = cursor_vector(&message, 3);
        if (hello.overrun)
            continue;
        if (type != HANDSHAKE_CLIENT_HELLO || !read_hello(hello, name))
            return error_set(err, ERROR_INVALID, "its TLS hello does not name one server");
        return 1;
    }
    if (len >= HELLO_LIMIT)
        return error_set(err, ERROR_INVALID, "its TLS hello is too long");
    return 0;
}
