sources += files('cgroup.c', 'host.c', 'initramfs.c', 'inject.c', 'jail.c', 'qemu.c', 'qemu_command.c', 'qmp.c',
  'ram.c', 'runtime.c')
