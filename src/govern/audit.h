/*
 * The audit trail: numbered records, each chained to the one before it by a hash. A record survives
 * the death of any process once it is appended, and power loss about a second later. Safe from any
 * thread. docs/audit.md lists the actions and gives the format.
 */
#pragma once

#include "govern/principal.h"

#define AUDIT_HASH_SIZE 65
#define AUDIT_ACTION_SIZE 32
#define AUDIT_MARK_SIZE 65

#define AUDIT_TURN_BEGIN "turn.begin"
#define AUDIT_TURN_END "turn.end"

struct audit;

struct audit_config {
    const char *data_dir;
    const char *key_file; /* NULL for one in the data folder */
    int64_t retention;
    size_t output_limit; /* these two are for those who append */
    size_t input_limit;
};

struct audit *audit_open(const struct audit_config *config, struct error *err);

/* Starts flushing and pruning. The records of a sandbox stay for as long as lives() says so. */
typedef bool audit_lives_fn(void *context, const char *sandbox_id);
int audit_start(struct audit *audit, audit_lives_fn *lives, void *context, struct error *err);

/* After this, lives() is not called, and records can still be appended. Both take NULL. */
void audit_stop(struct audit *audit);
void audit_close(struct audit *audit);

/* Its paths are NULL. */
const struct audit_config *audit_config(const struct audit *audit);

/* Appending */

/* The turn that a sandbox is in, and the role that acts in it. Either may be empty. */
struct audit_mark {
    char turn[AUDIT_MARK_SIZE];
    char role[AUDIT_MARK_SIZE];
};

/* Everything is borrowed. Only the action is required. */
struct audit_entry {
    const char *tenant;          /* NULL for that of `who`, or else for the node itself */
    const struct principal *who; /* NULL for Ramet itself */
    const char *sandbox_id;
    const char *action;  /* dotted, such as "key.create" */
    const json_t *input; /* an object, whose "text" says in one line what was asked */
    const char *outcome; /* NULL for "allowed": it is about to be done */

    uint64_t cause;              /* the record whose result this is */
    const json_t *result;        /* members for the record itself */
    const json_t *output;        /* more of them, which a full disk may do without */
    const struct buffer *secret; /* kept encrypted, and likewise; only audit_read() gives it */

    /* NULL for the sandbox's own. Unless there is a cause, it becomes that. */
    const struct audit_mark *mark;

    /*
     * It has happened already, or must be able to: a result, a deletion, a revocation. It may use
     * the room that is kept for a full disk, and never fails: if it is lost, a later record says
     * so.
     */
    bool unrefusable;
};

/* If this fails, the action must not be done. With a NULL audit, which is off, it does nothing. */
int audit_append(struct audit *audit, const struct audit_entry *entry, struct error *err);

/* The same, and gives the record's number, or 0 if there is none. */
int audit_append_numbered(struct audit *audit, const struct audit_entry *entry, uint64_t *sequence,
                          struct error *err);

/* Fails if an append would now be refused. For what can be recorded only once it is done. */
int audit_check_room(struct audit *audit, struct error *err);

/* Makes all that was appended survive power loss, as the upkeep does by itself. */
int audit_flush(struct audit *audit, struct error *err);

/* Reading */

/* What is zero asks for nothing. */
struct audit_query {
    const char *tenant;
    const char *sandbox_id;
    const char *action;
    const char *turn;
    uint64_t cause;
    bool uncaused; /* leaves results out */
    uint64_t after;
    uint64_t before;
    bool newest_first;
    size_t limit; /* required */
};

/*
 * A new array of records. A page may be short, or empty, and still have a successor: *next, unless
 * it is 0, is the `after` or with newest_first the `before` of that.
 */
json_t *audit_list(struct audit *audit, const struct audit_query *query, uint64_t *next,
                   struct error *err);

/* The first record that a query meets, as a new object, or ERROR_NOT_FOUND. Needs no limit. */
json_t *audit_find(struct audit *audit, const struct audit_query *query, struct error *err);

/* One record, as a new object. Appends its secret to the buffer, unless that is NULL. */
json_t *audit_read(struct audit *audit, uint64_t sequence, struct buffer *secret,
                   struct error *err);

int audit_mark_of(struct audit *audit, const char *sandbox_id, struct audit_mark *out,
                  struct error *err);

/* Reads a member of a record that is a sequence number or a count; 0 if there is none. */
static inline uint64_t audit_number(const json_t *record, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(record, name));
}

struct audit_mark audit_record_mark(const json_t *record);

/* Verifying */

/* A place in the chain. Number 0 is before the first record. */
struct audit_link {
    uint64_t sequence;
    char hash[AUDIT_HASH_SIZE];
};

struct audit_doubt {
    uint64_t after;             /* faults up to this record are known, and are passed over */
    struct audit_link expected; /* noted earlier and kept elsewhere; zeroed for none */
};

/*
 * Checks a data folder's trail, which a server may be writing. Gives a new object with "records",
 * "sequence", "hash" and "fault", which is null or has "kind", "sequence" and "message".
 */
json_t *audit_verify(const char *data_dir, const struct audit_doubt *doubt, struct error *err);

/* The same for a trail that is open. */
json_t *audit_verify_own(struct audit *audit, const struct audit_doubt *doubt, struct error *err);

/* Reads SEQUENCE:HASH. */
int audit_link_parse(const char *text, struct audit_link *out, struct error *err);
