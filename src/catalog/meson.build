sources += files('catalog.c', 'column.c', 'records.c')
libraries += dependency('sqlite3')
