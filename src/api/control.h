/* What the table of routes is made of: the control plane's handlers, and the fields they take. */
#pragma once

#include "api/routes.h"
#include "base/log.h"

/* create.c */
extern const struct field create_fields[];
int control_create(struct call *call, struct error *err);
int control_create_v1(struct call *call, struct error *err);

/* egress.c. What control_read_egress() fills in borrows from the object that has the lists. */
struct sandbox_options;
extern const struct field egress_fields[];
void control_read_egress(const json_t *body, const json_t *lists, struct sandbox_options *out);
int control_set_egress(struct call *call, struct error *err);

/* lifecycle.c */
extern const struct field connect_fields[], resume_fields[], timeout_fields[], refresh_fields[],
    pause_fields[], fork_fields[];
int control_get(struct call *call, struct error *err);
int control_inspect(struct call *call, struct error *err);
int control_connect(struct call *call, struct error *err);
int control_resume(struct call *call, struct error *err);
int control_set_timeout(struct call *call, struct error *err);
int control_refresh(struct call *call, struct error *err);
int control_pause(struct call *call, struct error *err);
int control_fork(struct call *call, struct error *err);
int control_kill(struct call *call, struct error *err);

/* diagnostics.c */
int control_diagnose(struct call *call, struct error *err);
int control_force_kill(struct call *call, struct error *err);

/* snapshots.c */
extern const struct field snapshot_fields[], rollback_fields[];
int control_snapshot(struct call *call, struct error *err);
int control_rollback(struct call *call, struct error *err);
int control_find_alias(struct call *call, struct error *err);
int control_delete_template(struct call *call, struct error *err);

/* images.c */
extern const struct field pull_fields[];
int control_pull(struct call *call, struct error *err);

/* cascade.c */
extern const struct field route_cell_fields[];
int control_route_cell(struct call *call, struct error *err);

/* builds.c */
extern const struct field reserve_fields[], plan_fields[];
extern const char *const build_status_query[];
int control_reserve_build(struct call *call, struct error *err);
int control_locate_upload(struct call *call, struct error *err);
int control_start_build(struct call *call, struct error *err);
int control_build_status(struct call *call, struct error *err);

/* tags.c */
extern const struct field assign_tags_fields[], remove_tags_fields[];
int control_assign_tags(struct call *call, struct error *err);
int control_remove_tags(struct call *call, struct error *err);
int control_list_tags(struct call *call, struct error *err);

/* lists.c */
extern const char *const list_query[], *const list_v1_query[], *const snapshot_list_query[];
int control_list(struct call *call, struct error *err);
int control_list_inspected(struct call *call, struct error *err);
int control_list_v1(struct call *call, struct error *err);
int control_list_snapshots(struct call *call, struct error *err);

/* A query's parameter, or NULL if it is absent or empty. */
const char *call_parameter(const struct call *call, const char *name);

/* `limit` and `nextToken`. The reply takes the rows, and has X-Next-Token if next has an id. */
int call_read_limit(const struct call *call, size_t *limit, struct error *err);
int call_read_paging(const struct call *call, size_t *limit, struct list_cursor *after,
                     struct error *err);
int call_reply_page(struct call *call, json_t *rows, const struct list_cursor *next);

/* policy.c */
extern const struct field policy_fields[], decision_fields[];
extern const char *const approval_list_query[];
int control_get_policy(struct call *call, struct error *err);
int control_put_policy(struct call *call, struct error *err);
int control_list_approvals(struct call *call, struct error *err);
int control_get_approval(struct call *call, struct error *err);
int control_decide(struct call *call, struct error *err);

/* keys.c */
extern const struct field key_fields[];
int control_me(struct call *call, struct error *err);
int control_create_key(struct call *call, struct error *err);
int control_list_keys(struct call *call, struct error *err);
int control_revoke_key(struct call *call, struct error *err);

/* tenants.c */
extern const struct field tenant_fields[];
extern const char *const tenant_query[], *const tenant_page_query[];
int control_list_tenants(struct call *call, struct error *err);
int control_get_tenant(struct call *call, struct error *err);
int control_put_tenant(struct call *call, struct error *err);
int control_tenant_usage(struct call *call, struct error *err);

/* processes.c */
extern const char *const output_query[];
int control_get_process(struct call *call, struct error *err);
int control_get_output(struct call *call, struct error *err);

/* reports.c */
extern const char *const metrics_query[], *const template_list_query[];
int control_metrics(struct call *call, struct error *err);
int control_list_templates(struct call *call, struct error *err);

/* Reads a query's parameter, and leaves *out as it is if that is absent or empty. */
int call_number(const struct call *call, const char *name, int64_t max, int64_t *out,
                struct error *err);

/* telemetry.c */
extern const char *const scrape_query[], *const census_query[];
int control_scrape(struct call *call, struct error *err);
int control_census(struct call *call, struct error *err);

/* webhooks.c */
extern const struct field new_webhook_fields[], webhook_fields[], webhook_test_fields[];
extern const char *const webhook_list_query[];
int control_create_webhook(struct call *call, struct error *err);
int control_list_webhooks(struct call *call, struct error *err);
int control_get_webhook(struct call *call, struct error *err);
int control_change_webhook(struct call *call, struct error *err);
int control_delete_webhook(struct call *call, struct error *err);
int control_test_webhook(struct call *call, struct error *err);

/* logs.c */
extern const char *const log_query[], *const log_v1_query[];
const char *control_level_name(enum log_level level);
int control_log(struct call *call, struct error *err);
int control_log_v1(struct call *call, struct error *err);

/* Timeouts, in seconds. The older routes default to the short one. */
#define TIMEOUT_LIMIT INT32_MAX
#define TIMEOUT_DEFAULT 300
#define TIMEOUT_SHORT_DEFAULT 15

static inline int64_t call_timeout(const struct call *call, int64_t default_seconds)
{
    return field_integer(call->body, "timeout", default_seconds) * SECOND;
}

/* placing.c */
extern const struct field drain_fields[];
int control_drain(struct call *call, struct error *err);
int control_end_drain(struct call *call, struct error *err);

/* remote_store.c */
int control_store_status(struct call *call, struct error *err);
extern const struct field recover_fields[];
int control_recover(struct call *call, struct error *err);

/* nodes.c */
int control_list_nodes(struct call *call, struct error *err);
int control_forget_node(struct call *call, struct error *err);

/* audit.c */
extern const char *const audit_query[], *const verify_query[];
int control_read_audit_limit(const struct call *call, size_t *out, struct error *err);
int control_list_audit(struct call *call, struct error *err);
int control_verify_audit(struct call *call, struct error *err);
int control_end_turn(struct call *call, struct error *err);
extern const struct field end_turn_fields[], replay_fields[];
int control_replay(struct call *call, struct error *err);
