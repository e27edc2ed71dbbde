/* What the catalog keeps of sandboxes and templates. Times are on the wall clock. */
#pragma once

#include <stdbool.h>

#include "base/json.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"

#define TOKEN_SIZE 65
#define HOST_MASK_SIZE 256
#define BUILD_STEP_SIZE 12

#define TENANT_SIZE 64
#define DEFAULT_TENANT "default"

/*
 * A new string that keeps a tenant's name for something apart from every other tenant's. For
 * DEFAULT_TENANT it is the name itself, unless that has a dot.
 */
char *tenant_qualify(const char *tenant, const char *name);

/* A place in a list that is ordered by time, then id. Zeroed means its start. */
struct list_cursor {
    int64_t time;
    char id[ID_SIZE];
};

struct list_cursor list_cursor_at(int64_t time, const char *id);

/* The numbers are stored. */
enum key_role {
    ROLE_ADMIN = 0,
    ROLE_AGENT = 1,
    ROLE_APPROVER = 2,
    ROLE_VIEWER = 3,
};

enum residency {
    RESIDENCY_RUNNING,
    RESIDENCY_PARKED, /* captured; the VMM is stopped but kept */
    RESIDENCY_STORED, /* captured; no process and no RAM */
    RESIDENCY_ENDED,
};

/* Where the cascade runs code. The numbers are public, and stored. */
enum tier {
    TIER_NONE, /* of a sandbox that is not of the cascade */
    TIER_WASM,
    TIER_GVISOR,
    TIER_MICROVM,
};

enum end_reason {
    END_NONE,
    END_KILLED,
    END_TIMEOUT,
    END_GUEST_EXIT,
    END_GUEST_PANIC,
    END_OUT_OF_MEMORY,
    END_HOST_FAULT,
};

/* What the newest capture would survive. */
enum durability {
    DURABILITY_NONE,      /* there is none yet */
    DURABILITY_CAPTURED,  /* the death of any process */
    DURABILITY_FLUSHED,   /* power loss */
    DURABILITY_PUBLISHED, /* the loss of this node */
};

/* The public names, which are the stored ones too. */
const char *role_name(enum key_role role);
const char *residency_name(enum residency residency);
const char *end_reason_name(enum end_reason reason);
const char *durability_name(enum durability durability);

/* The size of a machine. */
struct shape {
    unsigned cpus;
    uint64_t memory;
    uint64_t disk;
};

static inline bool shape_equal(const struct shape *a, const struct shape *b)
{
    return a->cpus == b->cpus && a->memory == b->memory && a->disk == b->disk;
}

/* What a client chooses for a sandbox. Forks inherit it. The JSON is shared and never changed. */
struct sandbox_options {
    json_t *metadata; /* an object of strings, or NULL */
    json_t *env;      /* likewise */
    json_t *defaults; /* likewise: the "user" and "workdir" of a request that names none */
    bool internet;
    json_t *allow_out; /* an array of strings, or NULL */
    json_t *deny_out;  /* likewise */
    bool pause_on_timeout;
    bool pause_disk_only; /* when it pauses on timeout */
    bool auto_resume;
    bool private_ports;             /* they need the traffic token */
    char host_mask[HOST_MASK_SIZE]; /* the Host that its ports see, or empty for the client's */
};

void sandbox_options_copy(struct sandbox_options *to, const struct sandbox_options *from);
void sandbox_options_free(struct sandbox_options *options);

struct sandbox_record {
    char id[ID_SIZE];
    char tenant[TENANT_SIZE];
    char parent_id[ID_SIZE]; /* empty unless it is a fork */
    char template_id[ID_SIZE];
    char alias[130]; /* the template's name, or empty */
    char token[TOKEN_SIZE];
    char runtime[16];
    enum tier tier; /* of its machine; TIER_WASM while it has none */
    struct shape shape;
    struct sandbox_options options;

    bool paused;       /* E2B's state; a sandbox that is not paused is "running" at any residency */
    int64_t paused_at; /* when it last paused, or 0 */
    enum residency residency;
    bool displaced; /* it was stopped in the middle of its work, and is owed a wake */
    int64_t started_at;
    int64_t end_at;  /* the deadline; once it has ended, when it did */
    int64_t timeout; /* the duration last granted */
    /* Until then its deadline stands still, for which end_at has been moved on already. */
    int64_t held_until;

    char snapshot[ID_SIZE]; /* the newest capture, or empty */
    bool disk_only;         /* that capture has no memory */
    bool output_stale; /* its commands' output must be taken from that capture, not its folder */
    char flushed[ID_SIZE];   /* the newest capture that would survive power loss, or empty */
    char published[ID_SIZE]; /* the newest that is in the remote, or empty */
    json_t *machine;         /* how the runtime finds its VMM again, or NULL */

    enum end_reason end_reason;
    char *end_detail; /* or NULL */
};

void sandbox_record_copy(struct sandbox_record *to, const struct sandbox_record *from);
void sandbox_record_free(struct sandbox_record *record);
enum durability sandbox_record_durability(const struct sandbox_record *record);

#define AUTO_RECORD __attribute__((cleanup(sandbox_record_free)))

/* The ends of what a sandbox's guest has written to its console, and its VMM by itself. */
struct machine_logs {
    char *console;
    char *vmm;
};

void machine_logs_free(struct machine_logs *logs);

#define AUTO_LOGS __attribute__((cleanup(machine_logs_free)))

/* One tag of a template: a named snapshot. All tags of one name share its id. */
struct template_record {
    char id[ID_SIZE];
    char tenant[TENANT_SIZE];
    char name[130]; /* empty for a snapshot that was given none */
    char tag[130];
    char snapshot[ID_SIZE];
    char sandbox_id[ID_SIZE]; /* whose snapshot it is; empty for a template built from an image */
    char recipe[65];          /* if it is built in, a digest of what from; else empty */
    char build[UUID_SIZE];    /* the build that made it, or empty */
    json_t *env;              /* the variables that its sandboxes start with, or NULL */
    json_t *defaults;         /* those of its sandboxes' options, or NULL */
    uint64_t disk;            /* the size of its snapshot's */
    int64_t created_at;
    /*
     * Set by whatever in Ramet makes a snapshot that nobody asked for, before templates_put(). It
     * is then deleted snapshot.keep_automatic_for after created_at.
     */
    bool automatic;
};

void template_record_copy(struct template_record *to, const struct template_record *from);
void template_record_free(struct template_record *record);

#define AUTO_TEMPLATE __attribute__((cleanup(template_record_free)))

/* The numbers are stored. */
enum product_kind {
    PRODUCT_IMAGE = 1,
    PRODUCT_BUILD = 2,
};

/* See template/products.h. */
struct product_record {
    char key[65];
    int64_t used_at;
    enum product_kind kind;
    char snapshot[ID_SIZE]; /* or empty */
    json_t *facts;
};

/* The numbers are stored. */
enum build_state {
    BUILD_WAITING = 0, /* for its steps */
    BUILD_RUNNING = 1, /* or queued */
    BUILD_READY = 2,
    BUILD_FAILED = 3,
};

struct build_size {
    unsigned cpus;
    uint64_t memory;
    uint64_t free_disk; /* at least this much after the last step */
};

struct build_record {
    char id[UUID_SIZE];
    char tenant[TENANT_SIZE];
    char template_id[ID_SIZE];
    char name[130];
    json_t *tags; /* an array of strings */
    struct build_size size;
    enum build_state state;
    char log[ID_SIZE];          /* which identical builds share; empty while it waits */
    char step[BUILD_STEP_SIZE]; /* that failed: "base", a number from 1, "finalize"; or empty */
    char *reason;               /* why it failed, or NULL */
    int64_t updated_at;
};

void build_record_free(struct build_record *record);

#define AUTO_BUILD __attribute__((cleanup(build_record_free)))

struct build_line {
    char log[ID_SIZE];
    int64_t number; /* from 0 */
    int64_t time;
    enum log_level level;
    char step[BUILD_STEP_SIZE];
    char *text;
};

#define REMOTE_KEY_SIZE 384
#define VERSION_SIZE 65

/* A line of the ledger in sandbox/publisher.h. */
struct publication_record {
    char key[REMOTE_KEY_SIZE];
    char version[VERSION_SIZE]; /* the last that the remote was known to have, or empty */
    bool settled;               /* no other has been on its way since */
};
