unit_tests += {'config': files('test_config.c')}
unit_tests += {'dockerfile': files('test_dockerfile.c')}
