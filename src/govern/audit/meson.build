sources += files('append.c', 'chain.c', 'cipher.c', 'index.c', 'open.c', 'query.c', 'upkeep.c',
  'verify.c')
