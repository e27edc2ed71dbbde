unit_tests += {'base': files('test_base.c')}
unit_tests += {'telemetry': files('test_telemetry.c')}
