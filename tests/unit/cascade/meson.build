unit_tests += {'route': files('test_route.c')}
unit_tests += {'state': files('test_state.c')}
