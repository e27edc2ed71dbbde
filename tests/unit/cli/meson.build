unit_tests += {'config': files('test_config.c')}
