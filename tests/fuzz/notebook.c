/* A notebook's records, which may come from the remote, and the events of a run in WebAssembly. */
#include "cascade/notebook.h"
#include "cascade/held_events.h"
#include "fuzz.h"

static void load_records(const uint8_t *data, size_t len)
{
    AUTO_BUFFER struct buffer records = { 0 };
    buffer_append(&records, data, len);
    struct error err;
    struct notebook *first = notebook_new("first"), *second = notebook_new("second");
    if (notebook_decode(first, &records, &err) == 0) {
        AUTO_BUFFER struct buffer whole = { 0 };
        AUTO_BUFFER struct buffer again = { 0 };
        notebook_encode(first, &whole);
        REQUIRE(notebook_decode(second, &whole, &err) == 0);
        notebook_encode(second, &again);
        REQUIRE(again.len == whole.len && memcmp(again.data, whole.data, whole.len) == 0);
    }
    notebook_free(first);
    notebook_free(second);
}

static int take(void *count, const struct cell_event *event, struct error *err)
{
    REQUIRE((event->kind == CELL_STARTED) == (++*(size_t *)count == 1));
    /* These are sent to the client as they are, as part of a line. */
    REQUIRE(event->kind == CELL_STDOUT || event->kind == CELL_STDERR ||
            !memchr(event->data, '\n', event->len));
    return 0;
}

static void tell_events(const uint8_t *data, size_t len)
{
    const struct buffer events = { (uint8_t *)data, len };
    size_t count = 0;
    if (held_events_are_sound(&events))
        REQUIRE(held_events_tell(&events, (struct cell_sink){ take, &count }, NULL) == 0 && count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    static parser_fn *const parsers[] = { load_records, tell_events };
    return run_chosen(parsers, ARRAY_LEN(parsers), data, len);
}
