sources += files('build.c', 'context.c', 'dockerfile.c', 'ignore.c', 'syntax.c')
