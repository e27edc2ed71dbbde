/* The nodes of the cluster. */
#pragma once

#include "cluster/members.h"
#include "service/service.h"

/* Appends a struct member for each. A single node is in no cluster, and lists none. */
int service_list_nodes(struct service *service, const struct caller *caller, struct buffer *out,
                       struct error *err);

int service_forget_node(struct service *service, const struct caller *caller, const char *id,
                        struct error *err);

/* For another node, whose pass has been checked. See cluster/spread.h. */
int service_catch_up(struct service *service, int64_t revision, struct error *err);
