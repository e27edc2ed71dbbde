sources += files('base.c', 'products.c', 'templates.c')
libraries += dependency('libcrypto')
sources += files('image_layers.c', 'image_overlaybd.c', 'images.c')
sources += files('mirror.c', 'shelves.c')

subdir('builds')
sources += files('retention.c')
sources += files('variants.c')
sources += files('notices.c')
