#include "sandbox/bequest.h"

#include "base/log.h"
#include "sandbox/internal.h"

void bequest_set_heir(struct fleet *fleet, heir_fn *keep, void *context)
{
    fleet->heir = keep;
    fleet->heir_context = context;
}

int bequest_keep(struct fleet *fleet, struct template_record *record, struct snapshot *snapshot,
                 struct error *err)
{
    if (fleet->heir)
        return fleet->heir(fleet->heir_context, record, snapshot, err);
    random_id(record->id);
    TEXT_COPY(record->snapshot, snapshot->id);
    record->created_at = clock_wall();
    return catalog_put_template(fleet->config.catalog, record, err);
}

void bequest_end(struct sandbox *sandbox, const char *cause)
{
    struct snapshot *kept = sandbox->latest ?: sandbox->flushed;
    struct template_record record = { .tag = "default",
                                      .env = sandbox->record.options.env,
                                      .defaults = sandbox->record.options.defaults };
    TEXT_COPY(record.tenant, sandbox->record.tenant);
    TEXT_COPY(record.sandbox_id, sandbox->record.id);

    AUTO_BUFFER struct buffer detail = { 0 };
    buffer_append_text(&detail, cause);
    if (kept && sandbox->enrolled && !sandbox->doomed) {
        struct error err;
        /* Its end deletes the flushed one, so the newer must survive power loss by then. */
        if (sandbox->flushed && kept != sandbox->flushed &&
            fleet_flush(sandbox->fleet, kept, true, &err) < 0)
            log_warn("flush the last capture of sandbox %s: %s", record.sandbox_id, err.message);
        if (bequest_keep(sandbox->fleet, &record, kept, &err) == 0)
            buffer_printf(&detail, "; its last whole capture is kept as snapshot %s", record.id);
        else
            log_warn("keep the last capture of sandbox %s: %s", record.sandbox_id, err.message);
    }
    lifecycle_end(sandbox, END_HOST_FAULT, buffer_text(&detail));
}
