/* What a policy is asked about. */
#pragma once

#include "base/error.h"
#include "base/text.h"

/* The numbers are stored. */
enum action_kind {
    ACTION_COMMAND,
    ACTION_CODE,
    ACTION_FILE_READ,
    ACTION_FILE_WRITE,
    ACTION_EGRESS,
    ACTION_TERMINAL,
    ACTION_CREATE,
};

/* The public names. An unknown one is ERROR_INVALID, with a list of those that there are. */
const char *action_name(enum action_kind kind);
int action_parse(const char *name, enum action_kind *out, struct error *err);

static inline bool action_is_on_files(enum action_kind kind)
{
    return kind == ACTION_FILE_READ || kind == ACTION_FILE_WRITE;
}

struct action {
    enum action_kind kind;
    const char *subject;     /* what the globs are matched against; a path is resolved already */
    const char *destination; /* of a move, which reads its subject and writes both; else NULL */
    bool whole_tree;         /* it also reaches whatever lies beneath its paths */
};

/*
 * A new string: the subject of a command or a terminal. Of `/bin/bash -l -c TEXT` and the like it
 * is TEXT; of anything else, the program and its arguments with blanks between.
 */
char *action_command_subject(const char *program, const struct strings *arguments);

/* A new string: the subject of a script, which in triple quotes has newlines at both ends. */
char *action_trim(const char *text);

/* Whether a subject is the shell that the SDKs and `ramet shell` open, with nothing to run. */
bool action_is_bare_shell(const char *subject);
