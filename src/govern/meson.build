sources += files('principal.c')
subdir('audit')
