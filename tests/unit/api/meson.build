unit_tests += {'api_requests': files('test_requests.c')}
