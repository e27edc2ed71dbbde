/* A cell is one piece of code that runs in a context. Whatever runs it, these are its terms. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

#define CELL_CODE_LIMIT (1 * MiB)
#define CELL_EVENT_LIMIT (32 * MiB)
#define CELL_KEEPALIVE (5 * SECOND)

#define CONTEXT_ID_SIZE 64
#define CONTEXT_LIMIT 64 /* in one sandbox */
#define CONTEXT_FOLDER "/home/user"

/* The name in `python`, `javascript`, `typescript` or `bash` for a client's word; NULL is Python.
 */
const char *cell_language(const char *asked, struct error *err);

/* A namespace that cells share. */
struct cell_context {
    const char *id;
    const char *language; /* from cell_language() */
    const char *folder;   /* where it starts */
};

/* The one that a language's cells share unless they name another: `default-python` and so on. */
struct cell_context cell_default_context(const char *language);

struct cell {
    /* With a language and a folder, it is created if it is missing. With neither, it must exist. */
    struct cell_context context;
    const char *code;
    const json_t *env; /* of strings, for this cell alone; may be NULL */
};

/* A run has one STARTED, and any of the next four. Its end is the return of the call that runs it.
 */
enum cell_event_kind {
    CELL_STARTED, /* the execution count, in decimal */
    CELL_STDOUT,  /* bytes; where a stream is cut into events depends on timing */
    CELL_STDERR,
    CELL_RESULT,  /* a JSON object on one line of ASCII, from drivers/results.py */
    CELL_ERROR,   /* likewise, with "name", "value" and "traceback" */
    CELL_WAITING, /* no data: nothing has come for CELL_KEEPALIVE. May come before STARTED too */
};

struct cell_event {
    enum cell_event_kind kind;
    const char *data; /* lasts for the call, and need not end with a NUL */
    size_t len;       /* at most CELL_EVENT_LIMIT */
    bool more;        /* another event, or the end, follows at once: they may share a write */
};

/* Whether one that a cell may have forged can stand in a line of JSON, and stays in its place. */
bool cell_event_is_sound(const struct cell_event *event);

struct cell_sink {
    /* May block. After it has failed it is called no more, and the cell is to be interrupted. */
    int (*take)(void *context, const struct cell_event *event, struct error *err);
    void *context;
};

/* Gives a sink an error that is the host's finding, with no traceback. */
int cell_emit_error(struct cell_sink sink, const char *name, const char *value, struct error *err);

/* Where a cell ran, for the audit trail and the metrics. */
struct cell_report {
    int tier;         /* 1, 2 or 3; 0 if it ran nowhere */
    char reason[256]; /* empty if there was no choice */
};

/* Is given each context, the oldest first. It lasts for the call. */
struct context_receiver {
    void (*add)(void *context, const struct cell_context *found);
    void *context;
};
