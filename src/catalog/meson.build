sources += files('catalog.c', 'records.c')
libraries += dependency('sqlite3')
