sources += files('base.c', 'templates.c')
libraries += dependency('libcrypto')
