#include "sandbox/usage.h"

#include "sandbox/errand.h"

static uint64_t amount(const struct message *reply, enum field_tag tag)
{
    return message_number(reply, tag, 0) & INT64_MAX;
}

int usage_sample(struct guest *guest, int64_t deadline, struct usage *out, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    errand_begin(&errand, guest, -1, REQUEST_METRICS);
    errand.deadline = deadline;
    struct message reply;
    if (errand_ask(&errand, REPLY_METRICS, &reply, err) < 0)
        return -1;
    *out = (struct usage){
        .cpu_count = amount(&reply, FIELD_CPU_COUNT),
        .cpu_busy = amount(&reply, FIELD_CPU_BUSY),
        .cpu_total = amount(&reply, FIELD_CPU_TOTAL),
        .memory_total = amount(&reply, FIELD_MEMORY_TOTAL),
        .memory_used = amount(&reply, FIELD_MEMORY_USED),
        .memory_cache = amount(&reply, FIELD_MEMORY_CACHE),
        .disk_total = amount(&reply, FIELD_DISK_TOTAL),
        .disk_used = amount(&reply, FIELD_DISK_USED),
    };
    return 0;
}

double usage_cpu_percent(const struct usage *earlier, const struct usage *later)
{
    if (later->cpu_total <= earlier->cpu_total || later->cpu_busy < earlier->cpu_busy)
        return 0;
    uint64_t total = later->cpu_total - earlier->cpu_total;
    return 100.0 * (double)MIN(later->cpu_busy - earlier->cpu_busy, total) / (double)total;
}
