# The console's files, and xterm.js as `make` has prepared it, become a table in the program.
prepared = meson.project_source_root() / 'build/web'
sources += custom_target('console_files', output: 'console_files.c', capture: true,
  input: [files('approvals.js', 'api.js', 'chart.js', 'console.css', 'dom.js', 'envd.js', 'icon.svg',
    'index.html', 'keys.js', 'main.js', 'nodes.js', 'sandbox.js', 'sandboxes.js', 'templates.js', 'terminal.js',
    'timeline.js', 'widgets.js'),
    files(prepared / 'xterm.css', prepared / 'xterm.js', prepared / 'xterm-addon-fit.js',
      prepared / 'xterm-license.txt')],
  command: [files('../scripts/embed'), 'console_files', '@INPUT@'])
