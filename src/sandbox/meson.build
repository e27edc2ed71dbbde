sources += files('fleet.c', 'history.c', 'lifecycle.c', 'pool.c', 'recover.c', 'sandbox.c', 'snapshot.c',
  'upkeep.c', 'vm.c')
sources += files('networking.c')
sources += files('census.c', 'figures.c')
sources += files('admission.c', 'idle.c', 'pressure.c', 'visit.c', 'warming.c', 'working_sets.c')
sources += files('events.c', 'spilled.c', 'workshop.c')

# The conversation with the agent.
sources += files('commands.c', 'errand.c', 'files.c', 'guest.c', 'output_reader.c', 'outputs.c',
  'ports.c', 'spool.c', 'usage.c')
libraries += dependency('zlib')
sources += files('bequest.c', 'custody.c', 'publish.c', 'publisher.c')
sources += files('charges.c', 'meter.c', 'roster.c')
sources += files('checkup.c', 'diagnosis.c', 'turn.c', 'verdict.c')

# Sandboxes of the cascade.
sources += files('promotion.c', 'removal.c', 'satchel.c')
sources += files('cell.c', 'hub.c', 'kernels.c')
