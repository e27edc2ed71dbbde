/* A VMM holds its own logs. When it goes they join those of its forerunners, in the catalog. */
#include "sandbox/diagnosis.h"

#include "base/log.h"
#include "base/memory.h"
#include "runtime/tail.h"
#include "sandbox/internal.h"

#define STORE_PATIENCE (2 * SECOND)

/* A new string in UTF-8: the end of the one text followed by the other. Either may be NULL. */
static char *join(const char *earlier, const char *later)
{
    AUTO_BUFFER struct buffer bytes = { 0 };
    AUTO_BUFFER struct buffer text = { 0 };
    buffer_printf(&bytes, "%s%s", earlier ?: "", later ?: "");
    text_append_utf8(&text, bytes.data, bytes.len);
    const char *start = buffer_text(&text) + text.len - MIN(text.len, TAIL_SIZE);
    while ((*start & 0xc0) == 0x80)
        start++;
    return xstrdup(start);
}

static int join_to_kept(struct fleet *fleet, const char *id, const struct machine_logs *latest,
                        struct machine_logs *out, struct error *err)
{
    AUTO_LOGS struct machine_logs kept = { 0 };
    if (catalog_get_logs(fleet->config.catalog, id, &kept, err) < 0)
        return -1;
    *out =
        (struct machine_logs){ join(kept.console, latest->console), join(kept.vmm, latest->vmm) };
    return 0;
}

void diagnosis_keep_logs(struct sandbox *sandbox)
{
    if (!sandbox->enrolled || !sandbox->vm)
        return;
    struct machine *machine = sandbox->vm->machine;
    AUTO_LOGS struct machine_logs latest = machine->ops->read_logs(machine);
    if (!*latest.console && !*latest.vmm)
        return;
    const char *id = sandbox->record.id;
    struct error err;
    AUTO_LOGS struct machine_logs all = { 0 };
    if (join_to_kept(sandbox->fleet, id, &latest, &all, &err) < 0 ||
        catalog_put_logs(sandbox->fleet->config.catalog, id, &all, &err) < 0)
        log_warn("the console of sandbox %s is not kept: %s", id, err.message);
}

static void look_at(struct sandbox *sandbox, struct diagnosis *out, char slot[ID_SIZE],
                    struct machine_logs *latest)
{
    LOCK(&sandbox->lock);
    out->operation = sandbox->operation;
    out->calls = sandbox->idle.callers;
    out->has_machine = sandbox->vm && !sandbox_is_spilled(sandbox);
    if (sandbox->vm) {
        text_copy(slot, ID_SIZE, sandbox->vm->name);
        *latest = sandbox->vm->machine->ops->read_logs(sandbox->vm->machine);
    }
}

int fleet_diagnose(struct fleet *fleet, const char *id, struct diagnosis *out, struct error *err)
{
    *out = (struct diagnosis){ 0 };
    char slot[ID_SIZE] = "";
    AUTO_LOGS struct machine_logs latest = { 0 };
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(fleet, id);
    if (sandbox)
        look_at(sandbox, out, slot, &latest);
    if (join_to_kept(fleet, id, &latest, &out->logs, err) < 0)
        return -1;
    out->store_failed = out->has_machine &&
                        store_slot_health(fleet->config.store, slot, deadline_in(STORE_PATIENCE),
                                          &out->health, &out->store_failure) < 0;
    return 0;
}
