/* Policies and approvals. */
#include "service/policy.h"
#include "api/control.h"
#include "api/parts.h"
#include "base/memory.h"
#include "service/sandboxes.h"

/* A fault in a rule is named by the rulebook, which the client commands use too. */
const struct field policy_fields[] = { { "rules", KIND_ANY }, { 0 } };

int control_get_policy(struct call *call, struct error *err)
{
    json_t *rules = service_get_policy(call->service, &call->caller, call->parameters[0], err);
    return rules ? call_reply(call, 200, json_pack("{so}", "rules", rules)) : -1;
}

int control_put_policy(struct call *call, struct error *err)
{
    json_t *rules = json_object_get(call->body, "rules");
    if (service_put_policy(call->service, &call->caller, call->parameters[0], rules, err) < 0)
        return -1;
    return call_reply(call, 200, json_pack("{sO}", "rules", rules));
}

static int read_state(const struct call *call, enum approval_state *out, struct error *err)
{
    const char *name = call_parameter(call, "state") ?: approval_state_name(APPROVAL_PENDING);
    for (*out = 0; *out <= APPROVAL_ANY; ++*out) {
        if (text_equal(name, approval_state_name(*out)))
            return 0;
    }
    return error_set(err, ERROR_INVALID,
                     "\"state\" must be pending, approved, denied or all, not \"%.200s\"", name);
}

/* One more than fits is asked for, to learn whether there is another page. */
struct page {
    const struct call *call;
    json_t *rows;
    size_t limit;
    struct list_cursor last;
    bool has_more;
};

static void add_approval(void *pointer, const struct approval_record *record)
{
    struct page *page = pointer;
    page->has_more = json_array_size(page->rows) == page->limit;
    if (page->has_more)
        return;
    json_array_append_new(page->rows, part_mark_row(page->call, approval_view(record),
                                                    record->created_at, record->id));
    page->last.time = record->created_at;
    TEXT_COPY(page->last.id, record->id);
}

const char *const approval_list_query[] = {
    "tenant", "sandboxID", "state", "limit", "nextToken", NULL,
};

int control_list_approvals(struct call *call, struct error *err)
{
    AUTO_JSON json_t *rows = json_array();
    struct page page = { call, rows };
    struct list_cursor after = { 0 };
    struct approval_query query = { call_parameter(call, "tenant"),
                                    call_parameter(call, "sandboxID"), .after_id = after.id };
    if (read_state(call, &query.state, err) < 0 ||
        call_read_paging(call, &page.limit, &after, err) < 0)
        return -1;
    query.after_time = after.time;
    query.limit = page.limit + 1;
    if (service_list_approvals(call->service, &call->caller, query, add_approval, &page, err) < 0)
        return -1;
    return call_reply_page(call, take_pointer(&rows),
                           page.has_more ? &page.last : &(struct list_cursor){ 0 });
}

int control_get_approval(struct call *call, struct error *err)
{
    AUTO_APPROVAL struct approval_record record = { 0 };
    if (service_get_approval(call->service, &call->caller, call->parameters[0], &record, err) < 0)
        return -1;
    return call_reply(call, 200, approval_view(&record));
}

const struct field decision_fields[] = {
    { "approve", KIND_FLAG, .required = true },
    { "reason", KIND_TEXT, .max = APPROVAL_REASON_LIMIT },
    { 0 },
};

int control_decide(struct call *call, struct error *err)
{
    AUTO_APPROVAL struct approval_record record = { 0 };
    if (service_decide(call->service, &call->caller, call->parameters[0],
                       field_flag(call->body, "approve", false),
                       json_get_text(call->body, "reason", ""), &record, err) < 0)
        return -1;
    return call_reply(call, 200, approval_view(&record));
}
