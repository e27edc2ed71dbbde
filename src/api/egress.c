/* A sandbox's egress rules: as part of create, and replaced while it lives. */
#include "api/control.h"
#include "service/sandboxes.h"

const struct field egress_fields[] = {
    { "allowOut", KIND_TEXT_LIST },
    { "denyOut", KIND_TEXT_LIST },
    { "allow_internet_access", KIND_FLAG },
    { 0 },
};

static json_t *filled_list(const json_t *object, const char *name)
{
    json_t *list = json_object_get(object, name);
    return json_array_size(list) > 0 ? list : NULL;
}

void control_read_egress(const json_t *body, const json_t *lists, struct sandbox_options *out)
{
    out->internet = field_flag(body, "allow_internet_access", true);
    out->allow_out = filled_list(lists, "allowOut");
    out->deny_out = filled_list(lists, "denyOut");
}

int control_set_egress(struct call *call, struct error *err)
{
    struct sandbox_options rules = { 0 };
    control_read_egress(call->body, call->body, &rules);
    if (service_set_egress(call->service, &call->caller, call->parameters[0], &rules, err) < 0)
        return -1;
    return call_reply(call, 204, NULL);
}
