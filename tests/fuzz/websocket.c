/* What Lambda's proxy passes on from a guest. Each frame must survive being written again. */
#include "wire/websocket.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    AUTO_BUFFER struct buffer input = { 0 };
    buffer_append(&input, data, len);
    struct websocket_frame frame, again;
    struct error err;
    for (; websocket_parse(&input, &frame, &err) > 0; buffer_consume(&input, frame.size)) {
        REQUIRE(frame.size <= input.len && frame.len < frame.size);
        AUTO_BUFFER struct buffer copy = { 0 };
        websocket_append(&copy, frame.opcode, frame.data, frame.len, len % 2);
        REQUIRE(websocket_parse(&copy, &again, &err) == 1 && again.size == copy.len);
        REQUIRE(again.opcode == frame.opcode && again.len == frame.len);
        REQUIRE(memcmp(again.data, frame.data, frame.len) == 0);
    }
    return 0;
}
