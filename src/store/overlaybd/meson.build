sources += files('disk.c', 'lsmt.c', 'tar.c', 'zfile.c')
libraries += [dependency('ext2fs'), dependency('libarchive'), dependency('liblz4'),
  dependency('libzstd')]
