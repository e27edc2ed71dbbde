/* The text of a Dockerfile: its instructions, and their words. What they mean is dockerfile.h's. */
#pragma once

#include "base/error.h"
#include "base/text.h"

/* Adds a text file's lines, without their ends or a byte order mark. */
int syntax_read_lines(const char *path, struct strings *out, struct error *err);

struct heredoc {
    char *name;
    bool expands; /* its name had no quotes */
    bool drops_tabs;
    struct buffer text;
};

struct instruction {
    size_t line;            /* its first, from 1 */
    char keyword[32];       /* in capitals */
    struct strings flags;   /* as "--chown=user" */
    char *rest;             /* on one line */
    struct buffer heredocs; /* of struct heredoc */
};

/* Reads on from the line at *next. Gives 0 at the end. After a failure out->line says where. */
int syntax_next(const struct strings *lines, size_t *next, struct instruction *out,
                struct error *err);
void instruction_free(struct instruction *instruction);

#define AUTO_INSTRUCTION __attribute__((cleanup(instruction_free)))

/* Adds the words of a text as they are written, parted by the blanks outside quotes and ${}. */
void syntax_split(struct strings *out, const char *text);

/* Adds the strings of a text in the JSON form, or says that it is not in that form. */
bool syntax_split_json(struct strings *out, const char *text);

bool syntax_is_heredoc(const char *word);

/* A new string without quotes and escapes, whose variables are left for expand_variables(). */
char *syntax_unquote(const char *word, struct error *err);
