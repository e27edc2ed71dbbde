/* Plays the host to the real agent, which runs with --fd and works in a temporary folder. */
#pragma once

#include "unit.h"

#include "base/text.h"
#include "wire/channel.h"
#include "wire/protocol.h"

/* Each test gets its own agent, and the folder as its working folder. */
int host_start(void **state);
int host_stop(void **state);

#define agent_test(name) cmocka_unit_test_setup_teardown(name, host_start, host_stop)

/* Starts a new epoch, as after a capture. */
void host_reconnect(void);

/* The name in the folder, as an absolute path that lasts until the test ends. */
const char *in_folder(const char *name);

/* The first of two fields with one tag counts, and the last are USER (oneself) and WORKDIR. */
struct field {
    enum field_tag tag;
    const char *text; /* NULL for a number */
    uint64_t number;
};

#define TEXT(name, value) ((struct field){ .tag = FIELD_##name, .text = (value) })
#define NUMBER(name, value) ((struct field){ .tag = FIELD_##name, .number = (value) })
#define AT(name) TEXT(PATH, in_folder(name))
#define SHELL(script) TEXT(COMMAND, "sh"), TEXT(ARGUMENT, "-c"), TEXT(ARGUMENT, script)

/* Streams that a test leaves open are freed with the channel. */
struct channel_stream *host_ask(uint16_t type, bool end, const struct field *fields);

/* A whole request, and one that raw bytes will follow. */
#define ask(type, ...) host_ask(REQUEST_##type, true, (struct field[]){ __VA_ARGS__, { 0 } })
#define begin(type, ...) host_ask(REQUEST_##type, false, (struct field[]){ __VA_ARGS__, { 0 } })
#define NO_FIELDS ((struct field){ 0 })

/* Sends raw bytes, and the end. Returns the stream. */
struct channel_stream *send_text(struct channel_stream *stream, const char *text);

/* What these return is valid until the next call of the same function. */
const struct message *next_reply(struct channel_stream *stream);
const struct message *expect(struct channel_stream *stream, enum reply_type type);
const char *read_to_end(struct channel_stream *stream);

void expect_error(struct channel_stream *stream, enum error_kind kind, const char *text);

struct outcome {
    struct buffer output[OUTPUT_PTY + 1]; /* by enum output_source */
    uint64_t exit_code;
    uint64_t signal;
};

/* Reads a spawn's replies up to its exit. */
const struct outcome *await_exit(struct channel_stream *stream);

/* The stdout of a spawn, which must succeed. */
const char *output_of(struct channel_stream *stream);

#define shell(script) output_of(ask(SPAWN, SHELL(script)))
