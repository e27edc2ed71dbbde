executable('driver', 'driver.c', dependencies: core, build_by_default: false)
