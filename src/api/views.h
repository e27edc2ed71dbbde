/* Records as clients see them. Each function gives a new object. */
#pragma once

#include "api/routes.h"
#include "catalog/records.h"
#include "sandbox/idle.h"

/* What a client needs to talk to a sandbox: the reply to create, connect and fork. */
json_t *view_connection(const struct call *call, const struct sandbox_record *record);

/* A row of a list, without tokens. */
json_t *view_listed(const struct sandbox_record *record);

/* All that E2B's API tells of a sandbox. */
json_t *view_detail(const struct call *call, const struct sandbox_record *record);

/* A row, and what E2B does not tell: whose it is, where and how the sandbox lives, or how it ended.
 */
json_t *view_inspection(const struct call *call, const struct sandbox_record *record,
                        const struct vigil *vigil);

json_t *view_snapshot(const struct template_record *record);
