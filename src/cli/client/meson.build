# What the commands share.
sources += files('arguments.c', 'attach.c', 'client.c', 'copy.c', 'endpoint.c', 'job.c', 'pack.c',
  'remote.c', 'unpack.c')
libraries += dependency('libarchive')

sources += files('capture.c', 'change.c', 'cp.c', 'env.c', 'exec.c', 'logs.c', 'ls.c', 'start.c')
sources += files('approvals.c', 'policy.c')
sources += files('pull.c', 'route.c', 'webhook.c')
sources += files('inspect.c', 'recover.c')
sources += files('audit.c', 'replay.c')

sources += files('template.c')
subdir('build')
sources += files('keys.c', 'tenants.c')
sources += files('nodes.c')
