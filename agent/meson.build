# The guest's init: static, because the image may hold no C library, and so never sanitized.
# A fixed address saves the relocations, and dropping unused code saves guest memory.
agent_sources = files('accounts.c', 'boot.c', 'dial.c', 'entry.c', 'files.c', 'identity.c', 'link.c',
  'loop.c', 'machine.c', 'main.c', 'network.c', 'place.c', 'process.c', 'request.c', 'spawn.c',
  'transfer.c', 'walk.c', 'watch.c', 'watcher.c')
agent_sources += files('activity.c', 'waits.c')
agent_sources += files('unpack.c')
agent_sources += files('cache.c', 'crowd.c', 'oom.c')
agent_sources += files('add_user.c', 'layout.c', 'tools.c')
agent_sources += files('keeper.c', 'keeper_shape.c', 'lambda.c')
agent = executable('ramet-agent', agent_sources, agent_shared_sources,
  include_directories: includes,
  dependencies: threads,
  c_args: ['-ffunction-sections', '-fdata-sections'],
  link_args: ['-static', '-Wl,--gc-sections'],
  pie: false,
  override_options: ['b_sanitize=none', 'b_pie=false', 'optimization=2'])

# For Lambda. A cross build of the whole project would need every library for aarch64.
custom_target('ramet-agent-aarch64', output: 'ramet-agent-aarch64',
  input: agent_sources + agent_shared_sources,
  depends: agent, # which changes with any header
  command: ['env', 'aarch64-linux-gnu-gcc', '-std=gnu17', '-D_GNU_SOURCE', '-O2', '-s', '-static',
    '-ffunction-sections', '-fdata-sections', '-Wl,--gc-sections', '-I@SOURCE_ROOT@/src', '@INPUT@',
    '-o', '@OUTPUT@'],
  build_by_default: false)
