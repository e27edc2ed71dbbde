sources += files('catalog.c', 'column.c', 'records.c')
sources += files('builds.c', 'products.c', 'publications.c', 'sandboxes.c', 'templates.c')
sources += files('approvals.c')
libraries += dependency('sqlite3')
