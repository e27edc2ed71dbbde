sources += files('builder.c', 'builds.c', 'copy.c', 'expand.c', 'journal.c', 'plan.c', 'scope.c',
  'shell.c', 'uploads.c')
libraries += dependency('libarchive')
