/* What the audit trail keeps of a cell's events, taken as they pass to its client. */
#pragma once

#include "sandbox/cell.h"
#include "service/deed.h"

enum transcript_lane {
    TRANSCRIPT_STDOUT,
    TRANSCRIPT_STDERR,
    TRANSCRIPT_RESULTS, /* only counted */
    TRANSCRIPT_LANES,
};

/* Starts zeroed. */
struct transcript {
    struct cell_report report; /* for whatever runs the cell to fill in */

    struct cell_sink client;
    size_t limit;
    int64_t began;
    struct {
        struct buffer start;
        uint64_t len;
        uint32_t checksum;
    } lanes[TRANSCRIPT_LANES];
    bool has_raised;
    struct buffer error;
};

/* For a deed that has begun. Gives the sink to run its cell with. */
struct cell_sink transcript_begin(struct transcript *transcript, const struct deed *deed,
                                  struct cell_sink client);

/* Records the deed's result. failure is NULL if the cell ran to its end. */
void transcript_conclude(const struct transcript *transcript, struct deed *deed,
                         const json_t *variables, const struct error *failure);

void transcript_free(struct transcript *transcript);

#define AUTO_TRANSCRIPT __attribute__((cleanup(transcript_free)))
