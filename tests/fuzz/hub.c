/* What a guest's interpreter sends: frames, and the objects in them that go into a client's line.
 */
#include "sandbox/hub.h"
#include "fuzz.h"
#include "sandbox/cell.h"

#define LIMIT 4096

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct hub_frame frame, early;
    struct error err;
    for (ssize_t size; (size = hub_frame_parse(data, len, LIMIT, &frame, &err)) > 0;) {
        REQUIRE((size_t)size <= len && frame.len <= LIMIT);
        REQUIRE((const uint8_t *)frame.data + frame.len == data + size);
        REQUIRE(*frame.kind && strnlen(frame.kind, sizeof(frame.kind)) < sizeof(frame.kind));
        REQUIRE(hub_frame_parse(data, size - 1, LIMIT, &early, &err) == 0);
        if (cell_event_is_sound(&(struct cell_event){ CELL_RESULT, frame.data, frame.len }))
            REQUIRE(!memchr(frame.data, '\n', frame.len) && !memchr(frame.data, '\r', frame.len));
        data += size;
        len -= size;
    }
    return 0;
}
