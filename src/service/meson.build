sources += files()

# Traffic to sandboxes.
sources += files('commands.c', 'files.c', 'traffic.c')
