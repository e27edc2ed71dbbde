unit_tests += {'cluster': files('test_cluster.c')}
