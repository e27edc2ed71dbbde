#include "service/nodes.h"

#include "govern/audit.h"
#include "govern/commons.h"

int service_list_nodes(struct service *service, const struct caller *caller, struct buffer *out,
                       struct error *err)
{
    if (service_authorize(service, caller, MAY_OPERATE, NULL, err) < 0)
        return -1;
    if (service->members)
        members_list(service->members, out);
    return 0;
}

int service_forget_node(struct service *service, const struct caller *caller, const char *id,
                        struct error *err)
{
    struct principal who;
    if (service_authorize(service, caller, MAY_OPERATE, &who, err) < 0)
        return -1;
    if (!service->members)
        return error_set(err, ERROR_NOT_FOUND,
                         "node \"%.100s\" was not found: this one is in no "
                         "cluster",
                         id);
    if (members_forget(service->members, id, err) < 0)
        return -1;
    AUTO_JSON json_t *input = json_pack("{ss+ ss}", "text", "forget node ", id, "nodeID", id);
    struct audit_entry entry = { .tenant = who.tenant,
                                 .who = &who,
                                 .action = "node.forget",
                                 .input = input,
                                 .unrefusable = true };
    return audit_append(service->audit, &entry, err);
}

int service_catch_up(struct service *service, int64_t revision, struct error *err)
{
    if (!commons_catch_up(service->commons, revision))
        return error_set(err, ERROR_UNAVAILABLE, "this node has not heard of it from etcd");
    return 0;
}
