sources += files('api.c', 'create.c', 'destination.c', 'fields.c', 'idempotency.c', 'lifecycle.c',
  'lists.c', 'proxy.c', 'reply.c', 'router.c', 'routes.c', 'snapshots.c', 'views.c')
sources += files('egress.c', 'policy.c')
sources += files('egress.c')
sources += files('console.c')

# envd
sources += files('connect.c', 'envd.c', 'envd_download.c', 'envd_filesystem.c',
  'envd_process.c', 'envd_upload.c', 'gunzip.c', 'processes.c', 'range.c')

# Metrics, logs and the list of templates.
sources += files('logs.c', 'reports.c')
sources += files('access.c', 'telemetry.c', 'webhooks.c')

sources += files('cascade.c', 'images.c')
sources += files('remote_store.c')

# Builds and tags.
sources += files('builds.c', 'tags.c', 'upload.c')
sources += files('keys.c', 'tenants.c')
sources += files('audit.c')
sources += files('diagnostics.c')
sources += files('nodes.c', 'peers.c')
sources += files('cell_lines.c', 'interpreter.c')
sources += files('forward.c', 'parts.c', 'placing.c', 'sums.c', 'trails.c')
