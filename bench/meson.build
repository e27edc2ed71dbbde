executable('driver', 'driver.c', dependencies: core, build_by_default: false)
executable('holder', 'holder.c', link_args: '-static', pie: false, build_by_default: false,
  override_options: ['b_sanitize=none', 'b_pie=false'])
executable('fill_audit', 'fill_audit.c', dependencies: core, build_by_default: false)
executable('placement', 'placement.c', dependencies: [core, cc.find_library('m')],
  build_by_default: false)
