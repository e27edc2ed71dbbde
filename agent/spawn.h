/* Starts the process that a REQUEST_SPAWN describes. */
#pragma once

#include "wire/message.h"

/* The agent's ends, which never block and are the caller's to close. */
struct child {
    pid_t pid;
    int input;  /* -1 if it reads /dev/null */
    int output; /* stdout, or the terminal */
    int errors; /* -1 with a terminal */
};

/* Opens what spawning needs, so that it still works in a guest that has lost its /dev. */
int spawn_init(struct error *err);

/* Returns once the command runs, as the leader of a new session. */
int spawn(const struct message *message, struct child *out, struct error *err);

/* Gives a terminal the message's COLUMNS and ROWS. */
int terminal_resize(int terminal, const struct message *message, struct error *err);
