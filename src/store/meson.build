sources += files('calls.c', 'client.c', 'daemon.c', 'disk.c', 'files.c', 'layer.c', 'layer_file.c',
  'manifest.c', 'mount.c', 'pack.c', 'parts.c', 'prefetch.c', 'process.c', 'protocol.c', 'slot.c', 'root.c',
  'stack.c', 'top.c')
libraries += [dependency('fuse3'), dependency('libxxhash')]
sources += files('cache.c', 'cache_file.c', 'digest.c', 'document.c', 'foreign.c', 'outside.c')
sources += files('remote/credentials.c', 'remote/registry.c', 'remote/registry_login.c')
sources += files('sparse.c')
sources += files('crew.c', 'ublk_cache.c', 'ublk_control.c', 'ublk_device.c', 'ublk_pool.c')
libraries += dependency('liburing')
sources += files('chain.c', 'check.c', 'merge.c', 'merger.c', 'ranges.c', 'served.c', 'unshared.c')
subdir('overlaybd')
sources += files('remote/calls.c', 'remote/client.c', 'remote/entries.c', 'remote/folder.c',
  'remote/gc.c', 'remote/holds.c', 'remote/objects.c', 'remote/packed_read.c',
  'remote/packed_write.c', 'remote/remote.c', 'remote/s3.c', 'remote/sigv4.c', 'remote/traces.c')
libraries += dependency('libzstd')
sources += files('pending.c')
sources += files('measure.c')
