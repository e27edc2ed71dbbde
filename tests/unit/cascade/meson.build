unit_tests += {'route': files('test_route.c')}

executable('state_host', 'state_host.c', dependencies: core)
