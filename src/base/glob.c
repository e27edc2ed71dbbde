/*
 * A pattern is a row of steps, each of which takes one byte, and a state is the number of steps
 * that have been taken. All the states that the text so far can have led to are kept as bits, and
 * move on together (the shift-and algorithm). A star lets a state stay where it is. So does a
 * wildcard for one character, on the bytes that continue it.
 */
#include "base/glob.h"

#include <string.h>

#include "base/memory.h"

#define WORD_BITS 64
#define WORD_LIMIT (GLOB_LIMIT / WORD_BITS + 1)
#define BYTE_VALUES 256

struct glob {
    size_t words; /* in each set of states */
    size_t steps;
    char prefix[GLOB_LIMIT + 1];
    uint64_t stays[2][WORD_LIMIT]; /* by whether the byte continues a character */
    uint64_t enters[];             /* for each byte, the states that it may lead into */
};

static bool continues_character(unsigned byte)
{
    return (byte & 0xc0) == 0x80;
}

static void add_last_state(const struct glob *glob, uint64_t *set)
{
    set[glob->steps / WORD_BITS] |= UINT64_C(1) << glob->steps % WORD_BITS;
}

static void add_literal(struct glob *glob, uint8_t byte)
{
    glob->steps++;
    add_last_state(glob, &glob->enters[byte * glob->words]);
}

static void add_character(struct glob *glob, const bool listed[BYTE_VALUES], bool negated)
{
    glob->steps++;
    for (unsigned byte = 0; byte < BYTE_VALUES; byte++) {
        if (listed[byte] != negated && !continues_character(byte))
            add_last_state(glob, &glob->enters[byte * glob->words]);
    }
    add_last_state(glob, glob->stays[true]);
}

/* From after the opening bracket. Gives the closing one. */
static const uint8_t *add_class(struct glob *glob, const uint8_t *at, struct error *err)
{
    bool listed[BYTE_VALUES] = { false }, negated = *at == '!' || *at == '^';
    at += negated;
    do {
        const uint8_t *last = at[0] && at[1] == '-' && at[2] && at[2] != ']' ? at + 2 : at;
        if (!*at) {
            error_fill(err, ERROR_INVALID, "a [ is never closed; for the bracket itself write \\[");
            return NULL;
        }
        if (*last < *at || *last > 0x7f || (at[0] == '[' && at[1] == ':')) {
            error_fill(err, ERROR_INVALID, "[...] takes only ASCII characters and rising ranges");
            return NULL;
        }
        memset(&listed[*at], true, *last - *at + 1);
        at = last + 1;
    } while (*at != ']');
    add_character(glob, listed, negated);
    return at;
}

static int add_steps(struct glob *glob, const uint8_t *at, struct error *err)
{
    for (bool wild = false; *at; at++) {
        wild |= *at == '*' || *at == '?' || *at == '[';
        if (*at == '*') {
            add_last_state(glob, glob->stays[false]);
            add_last_state(glob, glob->stays[true]);
        } else if (*at == '?') {
            add_character(glob, (bool[BYTE_VALUES]){ false }, true);
        } else if (*at == '[') {
            if (!(at = add_class(glob, at + 1, err)))
                return -1;
        } else if (*at == '\\' && !*++at) {
            return error_set(err, ERROR_INVALID, "it ends in a backslash; for one, write two");
        } else {
            if (!wild)
                glob->prefix[glob->steps] = (char)*at;
            add_literal(glob, *at);
        }
    }
    return 0;
}

struct glob *glob_compile(const char *pattern, struct error *err)
{
    size_t len = strlen(pattern), words = len / WORD_BITS + 1;
    if (len > GLOB_LIMIT) {
        error_fill(err, ERROR_INVALID, "it is longer than %d bytes", GLOB_LIMIT);
        return NULL;
    }
    AUTO_FREE struct glob *glob =
        xcalloc(1, sizeof(*glob) + BYTE_VALUES * words * sizeof(uint64_t));
    glob->words = words;
    return add_steps(glob, (const uint8_t *)pattern, err) < 0 ? NULL : take_pointer(&glob);
}

bool glob_matches(const struct glob *glob, const char *text)
{
    uint64_t states[WORD_LIMIT] = { 1 }, any = 1;
    for (const uint8_t *at = (const uint8_t *)text; *at && any; at++) {
        const uint64_t *enters = &glob->enters[*at * glob->words];
        const uint64_t *stays = glob->stays[continues_character(*at)];
        any = 0;
        for (uint64_t i = 0, carry = 0; i < glob->words; i++) {
            uint64_t before = states[i];
            any |= states[i] = ((before << 1 | carry) & enters[i]) | (before & stays[i]);
            carry = before >> (WORD_BITS - 1);
        }
    }
    return states[glob->steps / WORD_BITS] >> glob->steps % WORD_BITS & 1;
}

const char *glob_prefix(const struct glob *glob)
{
    return glob->prefix;
}
