/* The routes for a template's tags. */
#include "api/control.h"
#include "service/templates.h"

const struct field assign_tags_fields[] = {
    { "target", KIND_TEXT, .max = 512, .required = true },
    { "tags", KIND_TEXT_LIST, .required = true },
    { 0 },
};

int control_assign_tags(struct call *call, struct error *err)
{
    json_t *tags = json_object_get(call->body, "tags");
    AUTO_TEMPLATE struct template_record record = { 0 };
    if (service_assign_tags(call->service, &call->caller, json_get_text(call->body, "target", NULL),
                            tags, &record, err) < 0)
        return -1;
    char build[UUID_SIZE];
    return call_reply(
        call, 201,
        json_pack("{ss sO}", "buildID", template_build_id(&record, build), "tags", tags));
}

const struct field remove_tags_fields[] = {
    { "name", KIND_TEXT, .max = 512, .required = true },
    { "tags", KIND_TEXT_LIST, .required = true },
    { 0 },
};

int control_remove_tags(struct call *call, struct error *err)
{
    const char *name = json_get_text(call->body, "name", "");
    if (strchr(name, ':'))
        return error_set(err, ERROR_INVALID, "\"name\" takes no tag: list it in \"tags\"");
    if (service_remove_tags(call->service, &call->caller, name, json_object_get(call->body, "tags"),
                            err) < 0)
        return -1;
    return call_reply(call, 204, NULL);
}

static void add_tag(void *rows, const struct template_record *record)
{
    char build[UUID_SIZE], time[RFC3339_SIZE];
    json_array_append_new(rows, json_pack("{ss ss ss}", "tag", record->tag, "buildID",
                                          template_build_id(record, build), "createdAt",
                                          clock_format(record->created_at, time)));
}

int control_list_tags(struct call *call, struct error *err)
{
    AUTO_JSON json_t *rows = json_array();
    if (service_each_tag(call->service, &call->caller, call->parameters[0], add_tag, rows, err) < 0)
        return -1;
    return call_reply(call, 200, json_incref(rows));
}
