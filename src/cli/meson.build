sources += files('config.c', 'down.c', 'flags.c', 'key.c', 'node.c', 'serve.c', 'settings.c',
  'store.c')
libraries += dependency('inih')
