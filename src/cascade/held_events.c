#include "cascade/held_events.h"

#include <string.h>

/* False at the end, or where no event is. */
static bool next_event(const struct buffer *events, size_t *at, struct cell_event *out)
{
    uint32_t len;
    size_t start = *at + 1 + sizeof(len);
    if (start > events->len)
        return false;
    memcpy(&len, events->data + *at + 1, sizeof(len));
    if (events->data[*at] > CELL_ERROR || len > events->len - start)
        return false;
    *out = (struct cell_event){ events->data[*at], (const char *)events->data + start, len,
                                .more = true };
    *at = start + len;
    return true;
}

bool held_events_are_sound(const struct buffer *events)
{
    size_t at = 0, count = 0;
    for (struct cell_event event; next_event(events, &at, &event); count++)
        if ((event.kind == CELL_STARTED) != (count == 0) || !cell_event_is_sound(&event))
            return false;
    return count > 0 && at == events->len;
}

int held_events_tell(const struct buffer *events, struct cell_sink sink, struct error *err)
{
    size_t at = 0;
    for (struct cell_event event; next_event(events, &at, &event);)
        if (sink.take(sink.context, &event, err) < 0)
            return -1;
    return 0;
}
