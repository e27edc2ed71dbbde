/* Numbers with units, and words, as people write them. Letter case does not matter. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A word, or the unit after a number, and what it is worth. A list ends with a zeroed row. */
struct word {
    const char *text;
    uint64_t value;
};

bool word_parse(const struct word *words, const char *text, uint64_t *out);

/* Such as 64KiB or 2GiB, as bytes. For the second they must come to whole MiB. */
bool quantity_parse_size(const char *text, uint64_t *out);
bool quantity_parse_mebibytes(const char *text, uint64_t *out);

/* Such as 250ms, 90s, 10m, 2h or 30d, as nanoseconds. */
bool quantity_parse_duration(const char *text, uint64_t *out);
