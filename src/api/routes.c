#include "api/routes.h"

#include "api/control.h"

const struct route api_routes[] = {
    { "POST", "/v2/sandboxes", control_create, create_fields, .unrepeatable = true, .keyed = true },
    { "POST", "/sandboxes", control_create_v1, create_fields, .unrepeatable = true, .keyed = true },
    { "GET", "/v2/sandboxes", control_list, .query = list_query },
    { "GET", "/sandboxes", control_list_v1, .query = list_v1_query },
    { "GET", "/sandboxes/{sandboxID}", control_get },
    { "DELETE", "/sandboxes/{sandboxID}", control_kill },
    { "POST", "/v2/sandboxes/{sandboxID}/connect", control_connect, connect_fields },
    { "POST", "/sandboxes/{sandboxID}/connect", control_connect, connect_fields },
    { "POST", "/sandboxes/{sandboxID}/resume", control_resume, resume_fields },
    { "POST", "/sandboxes/{sandboxID}/timeout", control_set_timeout, timeout_fields },
    { "POST", "/sandboxes/{sandboxID}/refreshes", control_refresh, refresh_fields },
    { "PUT", "/sandboxes/{sandboxID}/network", control_set_egress, egress_fields },
    { "POST", "/sandboxes/{sandboxID}/pause", control_pause, pause_fields },
    { "POST", "/sandboxes/{sandboxID}/fork", control_fork, fork_fields, .unrepeatable = true,
      .keyed = true },
    { "POST", "/sandboxes/{sandboxID}/snapshots", control_snapshot, snapshot_fields,
      .unrepeatable = true },
    { "GET", "/sandboxes/{sandboxID}/metrics", control_metrics, .query = metrics_query },
    { "GET", "/v2/sandboxes/{sandboxID}/logs", control_log, .query = log_query },
    { "GET", "/sandboxes/{sandboxID}/logs", control_log_v1, .query = log_v1_query },
    { "GET", "/templates", control_list_templates, .query = template_list_query },
    { "GET", "/snapshots", control_list_snapshots, .query = snapshot_list_query },
    { "GET", "/templates/aliases/{alias}", control_find_alias },
    { "DELETE", "/templates/{templateID}", control_delete_template },

    { "POST", "/ramet/v1/images", control_pull, pull_fields },
    { "GET", "/ramet/v1/sandboxes/{sandboxID}", control_inspect },
    { "GET", "/ramet/v1/sandboxes/{sandboxID}/processes/{pid}", control_get_process },
    { "GET", "/ramet/v1/sandboxes/{sandboxID}/processes/{pid}/output", control_get_output,
      .query = output_query },
    { "POST", "/ramet/v1/sandboxes/{sandboxID}/rollback", control_rollback, rollback_fields,
      .unrepeatable = true },
    { 0 },
};
