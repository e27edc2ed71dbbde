#include "api/range.h"

#include "base/memory.h"

enum range_verdict range_parse(const char *header, uint64_t size, struct file_range *out)
{
    const char *spec = text_after(header, "bytes=");
    const char *dash = spec ? strchr(spec, '-') : NULL;
    if (!dash)
        return RANGE_IGNORED;
    AUTO_FREE char *before = xstrndup(spec, dash - spec);
    const char *after = dash + 1;

    uint64_t first = 0;
    uint64_t last = UINT64_MAX;
    if ((*before && !text_to_u64(before, UINT64_MAX, &first)) ||
        ((*after || !*before) && !text_to_u64(after, UINT64_MAX, &last)) || last < first)
        return RANGE_IGNORED;
    if (!*before) { /* so many bytes from the end */
        first = size - MIN(last, size);
        last = UINT64_MAX;
    }
    if (first >= size)
        return RANGE_UNSATISFIABLE;
    *out = (struct file_range){ .offset = first, .length = MIN(last, size - 1) - first + 1 };
    return RANGE_PART;
}
