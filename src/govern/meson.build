sources += files('principal.c')
