/*
 * The host's half of a state, for tests/e2e/test_state.py. A request is a letter, a length and
 * bytes, and so is its answer, whose letter is '+' or '-'.
 */
#include <stdio.h>

#include "base/memory.h"
#include "cascade/state.h"

static struct state *state;
static struct routing routing;

static int obey(char verb, const struct buffer *in, struct buffer *out, struct error *err)
{
    AUTO_STRINGS struct strings lost = { 0 };
    AUTO_BUFFER struct buffer whole = { 0 };
    switch (verb) {
    case 'r':
        routing_free(&routing);
        state_route(state, buffer_text(in), in->len, false, &routing);
        buffer_printf(out, "%d %s", routing.tier, routing_summary(&routing));
        return 0;
    case 'w':
    case 'm':
        state_select(state, &routing, verb == 'w' ? STATE_IN_WASM : STATE_IN_MACHINE, out);
        return 0;
    case 'q':
        state_select(state, NULL, STATE_IN_MACHINE, out);
        return 0;
    case 'c':
        return state_merge(state, in->data, in->len, err);
    case 'a':
        buffer_printf(out, "%s", state_anchor(state) ?: "");
        state_abandon(state, &lost);
        for (size_t i = 0; i < lost.count; i++)
            buffer_printf(out, "\n%s", lost.items[i]);
        return 0;
    case 's': /* stores it, and reads it back */
        state_encode(state, &whole);
        state_free(state);
        state = state_new();
        return state_merge(state, whole.data, whole.len, err);
    default:
        state_free(state);
        state = state_new();
        return 0;
    }
}

int main(void)
{
    uint32_t len;
    for (int verb; (verb = getchar()) != EOF && fread(&len, sizeof(len), 1, stdin) == 1;) {
        AUTO_BUFFER struct buffer in = { 0 };
        AUTO_BUFFER struct buffer out = { 0 };
        struct error err;
        buffer_commit(&in, fread(buffer_reserve(&in, len), 1, len, stdin));
        int result = obey((char)verb, &in, &out, &err);
        if (result < 0)
            buffer_append_text(&out, err.message);
        len = (uint32_t)out.len;
        putchar(result < 0 ? '-' : '+');
        fwrite(&len, sizeof(len), 1, stdout);
        fwrite(buffer_text(&out), 1, len, stdout);
        fflush(stdout);
    }
    routing_free(&routing);
    state_free(state);
    return 0;
}
