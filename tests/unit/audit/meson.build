unit_tests += {'audit': files('test_audit.c')}
