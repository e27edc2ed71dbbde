sources += files('link.c')
