base_sources = files('buffer.c', 'clock.c', 'error.c', 'file.c', 'log.c', 'memory.c', 'random.c',
  'text.c', 'thread.c', 'trace.c')
agent_shared_sources += base_sources
sources += base_sources + files('agenda.c', 'base64.c', 'json.c', 'map.c', 'quantity.c')
libraries += dependency('jansson')
sources += files('failpoint.c') # linked only where a point calls it
sources += files('metrics.c', 'span.c')
sources += files('cputime.c', 'glob.c', 'path.c')
agent_shared_sources += files('cputime.c', 'path.c')
sources += files('embedded.c')
