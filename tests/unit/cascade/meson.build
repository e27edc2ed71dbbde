unit_tests += {'route': files('test_route.c')}
