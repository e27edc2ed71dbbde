#include "wire/protocol.h"

/* The index is the kind's code on the wire, which stays when enum error_kind changes. */
static const enum error_kind kind_of_code[] = {
    [0] = ERROR_INTERNAL,  [1] = ERROR_INVALID,      [2] = ERROR_UNAUTHENTICATED,
    [3] = ERROR_NOT_FOUND, [4] = ERROR_EXISTS,       [5] = ERROR_TOO_LARGE,
    [6] = ERROR_EXHAUSTED, [7] = ERROR_NO_SPACE,     [8] = ERROR_UNSUPPORTED,
    [9] = ERROR_FORBIDDEN, [10] = ERROR_PORT_CLOSED,
};

#define ERRNO_LIMIT 4095

static size_t code_of_kind(enum error_kind kind)
{
    for (size_t code = 0; code < ARRAY_LEN(kind_of_code); code++) {
        if (kind_of_code[code] == kind)
            return code;
    }
    return 0;
}

void protocol_add_error(struct buffer *out, const struct error *error)
{
    struct message_writer reply = message_begin(out, REPLY_ERROR);
    message_add_number(reply, FIELD_ERROR_CODE, code_of_kind(error->kind));
    if (error->errnum)
        message_add_number(reply, FIELD_ERRNO, (uint64_t)error->errnum);
    message_add_text(reply, FIELD_ERROR_TEXT, error->message);
}

int protocol_read_error(const struct message *reply, struct error *err)
{
    uint64_t code = message_number(reply, FIELD_ERROR_CODE, 0);
    uint64_t errnum = message_number(reply, FIELD_ERRNO, 0);
    error_fill(err, code < ARRAY_LEN(kind_of_code) ? kind_of_code[code] : ERROR_INTERNAL, "%s",
               message_text(reply, FIELD_ERROR_TEXT, "the agent gave no reason"));
    err->errnum = errnum <= ERRNO_LIMIT ? (int)errnum : 0;
    return -1;
}
