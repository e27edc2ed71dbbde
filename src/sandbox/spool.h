/*
 * One command's state and its newest output, in a file that outlives the server. A spool holds no
 * descriptor and takes no lock. A call that fails, on a full disk too, leaves a valid file.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "wire/protocol.h"

/* Output is kept and dropped in blocks. */
#define SPOOL_BLOCK (64 * KiB)
#define SPOOL_CAPACITY (8 * MiB)

/* For a tag or an idempotency key, with its NUL. */
#define COMMAND_LABEL_SIZE 256

/* These are stored. */
enum command_state {
    COMMAND_RUNNING = 0,
    COMMAND_EXITED = 1,
    COMMAND_KILLED = 2,
    COMMAND_LOST = 3, /* its stream broke off, so its fate is not known */
};

/* A terminal counts as standard output. */
enum output_lane {
    LANE_STDOUT,
    LANE_STDERR,
    LANE_COUNT,
};

struct command_status {
    uint32_t pid;   /* 0 until the agent has started it */
    uint8_t state;  /* enum command_state */
    uint8_t result; /* the exit code, or the signal */
    uint8_t dumped_core : 1;
    uint8_t out_of_memory : 1;
    uint8_t has_terminal;
    int64_t started_at;
    int64_t ended_at;
    uint64_t written[LANE_COUNT]; /* all that it has written, kept or not */
    char tag[COMMAND_LABEL_SIZE];
    uint64_t record;                /* of its start, in the audit trail; 0 for none */
    uint32_t checksums[LANE_COUNT]; /* the CRC-32 of all that it has written */
};

/* A place is a count of the bytes of records since the command began, and is between two records.
 */
struct spool_header {
    char magic[8];
    uint32_t version;
    uint32_t checksum;

    uint64_t stream_id;
    uint64_t stream_offset; /* how much of the agent's stream is accounted for here */
    uint64_t start;         /* the place of the oldest output that is kept */
    uint64_t delivered;     /* the place up to which some client has been sent it */
    uint64_t end;
    uint32_t exit_delivered;
    uint32_t request_digest; /* tells a repeated request from another with the same key */
    char idempotency_key[COMMAND_LABEL_SIZE];
    struct command_status status;
};

struct spool {
    char *path;
    struct spool_header header; /* the owner may change it, then commit */
};

/* What is to be appended together. Starts as { .header = spool->header }. */
struct spool_batch {
    struct spool_header header; /* as it will be afterwards */
    struct buffer records;
};

/* A run of output from one lane. */
struct spool_piece {
    enum output_lane lane;
    uint64_t offset; /* in its lane */
    const uint8_t *data;
    size_t len;
};

/* After each of these three, even a failed one, spool_free() is due. */
int spool_create(struct spool *out, const char *folder, const struct spool_header *header,
                 struct error *err);
int spool_load(struct spool *out, const char *folder, const char *name, struct error *err);

/* Creates a spool from the image at the front of data, and returns that image's length. */
ssize_t spool_import(struct spool *out, const char *folder, const uint8_t *data, size_t len,
                     struct error *err);

/* Appends an image with the newest undelivered output, up to limit bytes. */
int spool_export(const struct spool *spool, uint64_t limit, struct buffer *out, struct error *err);

void spool_free(struct spool *spool);

static inline uint64_t spool_size(const struct spool *spool)
{
    return spool->header.end - spool->header.start;
}

int spool_commit(struct spool *spool, struct error *err);

void spool_batch_add(struct spool_batch *batch, enum output_lane lane, const uint8_t *data,
                     size_t len);

/* The first place that is still kept once the batch is appended. */
uint64_t spool_batch_start(const struct spool_batch *batch);

/* All or nothing, but for the oldest output, which goes first if the capacity requires it. */
int spool_append(struct spool *spool, const struct spool_batch *batch, struct error *err);

/* Drops the oldest whole blocks, no further than the place, and gives their disk space back. */
int spool_trim(struct spool *spool, uint64_t place, struct error *err);

/* Replaces what records holds with those from the place to the end of its block, checked. */
int spool_read(const struct spool *spool, uint64_t place, struct buffer *records,
               struct error *err);

/* The lane of the first of those records. */
enum output_lane spool_next_lane(const struct buffer *records);

/* Consumes that record, which is at *place, and moves that on. */
struct spool_piece spool_next_piece(struct buffer *records, uint64_t *place);

/* Appends up to limit bytes of a lane from *offset, which moves up if that part was dropped. */
int spool_copy_lane(const struct spool *spool, enum output_lane lane, uint64_t *offset,
                    size_t limit, struct buffer *out, struct error *err);
