/* The routes about the nodes of a cluster. */
#include "service/nodes.h"
#include "api/control.h"

static json_t *view_node(const struct member *member)
{
    bool has_load = member->role == MEMBER_NODE && member_answers(member);
    return json_pack("{ss ss ss so so so?}", "nodeID", member->id, "role",
                     member_role_name(member->role), "state", member_state_name(member->state),
                     "url", json_text(member->url), "version", json_text(member->version), "load",
                     has_load ? load_show(&member->load) : NULL);
}

int control_list_nodes(struct call *call, struct error *err)
{
    AUTO_BUFFER struct buffer members = { 0 };
    if (service_list_nodes(call->service, &call->caller, &members, err) < 0)
        return -1;
    json_t *list = json_array();
    BUFFER_FOREACH (struct member, member, &members)
        json_array_append_new(list, view_node(member));
    return call_reply(call, 200, list);
}

int control_forget_node(struct call *call, struct error *err)
{
    if (service_forget_node(call->service, &call->caller, call->parameters[0], err) < 0)
        return -1;
    return call_reply(call, 204, NULL);
}
