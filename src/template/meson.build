sources += files('base.c', 'products.c', 'templates.c')
libraries += dependency('libcrypto')
