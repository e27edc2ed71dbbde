sources += files('config.c', 'settings.c')
libraries += dependency('inih')
