#include "base/clock.h"
#include "govern/approvals.h"

const char *approval_state_name(enum approval_state state)
{
    static const char *const names[] = {
        [APPROVAL_PENDING] = "pending",
        [APPROVAL_APPROVED] = "approved",
        [APPROVAL_DENIED] = "denied",
        [APPROVAL_ANY] = "all",
    };
    return names[state];
}

static json_t *text_or_null(const char *text)
{
    return *text ? json_text(text) : json_null();
}

static json_t *time_or_null(int64_t time)
{
    char text[RFC3339_SIZE];
    return time ? json_string(clock_format(time, text)) : json_null();
}

json_t *approval_view(const struct approval_record *record)
{
    json_t *view = json_pack(
        "{ss so ss so ss so si ss so so so so so so so}", "approvalID", record->id, "sandboxID",
        text_or_null(record->sandbox_id), "tenant", record->tenant, "keyID",
        text_or_null(record->key_id), "action", action_name(record->action), "detail",
        json_text(record->detail ?: ""), "rule", (int)record->rule, "state",
        approval_state_name(record->state), "reason", text_or_null(record->reason), "decidedBy",
        text_or_null(record->decided_by), "snapshotID", text_or_null(record->snapshot), "createdAt",
        time_or_null(record->created_at), "expiresAt", time_or_null(record->expires_at),
        "decidedAt", time_or_null(record->decided_at), "usedAt", time_or_null(record->used_at));
    json_object_update(view, record->context);
    json_object_del(view, APPROVAL_REDACTED);
    return view;
}
