/* Starting and steering a sandbox's processes. Their output is read through outputs.h. */
#pragma once

#include "base/text.h"
#include "sandbox/outputs.h"
#include "sandbox/visit.h"

struct terminal_size {
    uint16_t columns;
    uint16_t rows;
};

/* The lists are the owner's to free. */
struct command_spec {
    const char *program;
    struct strings arguments;
    struct strings variables; /* NAME=value */
    const char *folder;       /* NULL for the user's home */
    const char *tag;          /* may be NULL */
    bool has_terminal;
};

void command_spec_free(struct command_spec *spec);

struct command_launch {
    struct command_spec spec;
    struct terminal_size size;
    bool has_stdin;
    int64_t lifetime;            /* 0 for no limit */
    const char *idempotency_key; /* may be NULL */
    uint64_t record;             /* of its start, in the audit trail; 0 for none */
};

/* The reader's first event says whether it started. */
struct output_reader *commands_start(const struct visit *visit, const struct command_launch *launch,
                                     struct error *err);

/* Is given each live command, oldest first. The spec lasts for the call. */
struct command_receiver {
    void (*add)(void *context, uint32_t pid, const struct command_spec *spec);
    void *context;
};

int commands_list(const struct visit *visit, struct command_receiver receiver, struct error *err);

struct command_input {
    bool to_terminal;
    const void *data;
    size_t len;
};

/* Returns once the process's pipe or terminal has taken all of it. */
int commands_send_input(const struct visit *visit, const struct command_selector *selector,
                        const struct command_input *input, struct error *err);
int commands_close_stdin(const struct visit *visit, const struct command_selector *selector,
                         struct error *err);
int commands_signal(const struct visit *visit, const struct command_selector *selector, int signal,
                    struct error *err);
int commands_resize(const struct visit *visit, const struct command_selector *selector,
                    struct terminal_size size, struct error *err);
