sources += files('telemetry.c', 'webhooks.c')
sources += files('lists.c', 'reports.c', 'sandboxes.c', 'service.c')

# Traffic to sandboxes.
sources += files('commands.c', 'files.c', 'ports.c', 'signatures.c', 'traffic.c')
sources += files('images.c', 'origin.c', 'spill.c')
sources += files('remote_store.c')

# Builds and tags.
sources += files('templates.c')
sources += files('keys.c', 'tenants.c', 'tokens.c')

# Policy and approvals.
sources += files('gate.c', 'policy.c', 'warden.c')

# The audit trail.
sources += files('births.c', 'deed.c', 'launch.c', 'recorder.c', 'trail.c', 'turns.c')
sources += files('replay.c', 'replay_steps.c')

# The cluster.
sources += files('broods.c', 'moves.c', 'nodes.c')

# The code interpreter.
sources += files('cells.c', 'transcript.c')
