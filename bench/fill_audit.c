/*
 * fill_audit DATA_DIR COUNT appends that many records to a data folder's audit trail. They are
 * the commands of sandboxes that each have RECORDS_EACH, and of which ALIVE_AT_ONCE take turns.
 */
#include <stdio.h>

#include "base/clock.h"
#include "govern/audit.h"

#define RECORDS_EACH 50
#define ALIVE_AT_ONCE 20
#define FLUSH_EVERY 20000

static int fill(struct audit *audit, uint64_t count, struct error *err)
{
    AUTO_JSON json_t *input = json_pack("{ss ss}", "text", "make test", "command", "make test");
    for (uint64_t i = 0; i < count; i++) {
        uint64_t number =
            i / ((uint64_t)RECORDS_EACH * ALIVE_AT_ONCE) * ALIVE_AT_ONCE + i % ALIVE_AT_ONCE;
        char id[ID_SIZE];
        /* Scattered over the index, as real ids are. */
        snprintf(id, sizeof(id), "s%019u", (unsigned)(number * 2654435761U));
        struct audit_entry entry = { .who = &principal_operator,
                                     .sandbox_id = id,
                                     .action = "command",
                                     .input = input,
                                     .mark = &(struct audit_mark){ "1", "coder" } };
        if (audit_append(audit, &entry, err) < 0 ||
            ((i + 1) % FLUSH_EVERY == 0 && audit_flush(audit, err) < 0))
            return -1;
    }
    return audit_flush(audit, err);
}

int main(int argc, char **argv)
{
    uint64_t count;
    if (argc != 3 || !text_to_u64(argv[2], UINT32_MAX, &count))
        return 2;
    struct error err;
    struct audit *audit = audit_open(&(struct audit_config){ argv[1], .retention = NEVER }, &err);
    int result = audit ? fill(audit, count, &err) : -1;
    audit_close(audit);
    if (result < 0)
        fprintf(stderr, "fill_audit: %s\n", err.message);
    return result < 0;
}
