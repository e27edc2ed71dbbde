project('ramet', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu17', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DRAMET_VERSION="@0@"'.format(meson.project_version()),
  language: 'c')
warnings = ['-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wformat=2', '-Wvla',
  '-Wundef', '-Wno-unused-parameter', '-Wno-missing-field-initializers']
add_project_arguments(warnings, language: 'c')

if get_option('failpoints').disable_auto_if(get_option('b_sanitize') == 'none').allowed()
  add_project_arguments('-DRAMET_FAILPOINTS', language: 'c')
endif

# Sanitizers check more than these do, and fortified calls would hide faults from them.
if get_option('b_sanitize') == 'none'
  add_project_arguments(cc.get_supported_arguments('-U_FORTIFY_SOURCE', '-fstack-protector-strong',
    '-fstack-clash-protection', '-fcf-protection=full'), language: 'c')
  if get_option('optimization') != '0'
    add_project_arguments('-D_FORTIFY_SOURCE=3', language: 'c')
  endif
  add_project_link_arguments('-Wl,-z,relro,-z,now,-z,noexecstack', language: 'c')
endif

includes = include_directories('src')
threads = dependency('threads')

# Each room adds its files and libraries to these.
sources = []
libraries = [threads]
# The files of floors 0 and 1 that the static agent is built from too.
agent_shared_sources = []

foreach room : ['base', 'wire', 'http', 'store', 'net', 'catalog', 'runtime', 'govern', 'image',
    'sandbox', 'cluster', 'cascade', 'template', 'service', 'api', 'cli']
  subdir('src' / room)
endforeach

subdir('web')
subdir('drivers')

core_library = static_library('ramet', sources, include_directories: includes,
  dependencies: libraries)
core = declare_dependency(link_with: core_library, include_directories: includes,
  dependencies: libraries)

executable('ramet', 'src/cli/main.c', dependencies: core)

subdir('agent')
subdir('wasm')
subdir('bench')
subdir('tests/e2e')
subdir('tests/unit')
subdir('tests/fuzz')
