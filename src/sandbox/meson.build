sources += files()

# The conversation with the agent.
sources += files('commands.c', 'errand.c', 'files.c', 'guest.c', 'output_reader.c', 'outputs.c',
  'spool.c', 'usage.c')
libraries += dependency('zlib')
