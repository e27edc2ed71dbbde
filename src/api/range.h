/* The Range header of a download. */
#pragma once

#include "sandbox/files.h"

enum range_verdict {
    RANGE_IGNORED, /* malformed, in another unit or more than one: the whole file is sent */
    RANGE_PART,
    RANGE_UNSATISFIABLE,
};

/* Fills out only for RANGE_PART, which is never empty. */
enum range_verdict range_parse(const char *header, uint64_t size, struct file_range *out);
