sources += files('config.c', 'down.c', 'flags.c', 'guests.c', 'key.c', 'node.c', 'serve.c', 'settings.c',
  'store.c')
libraries += dependency('inih')
