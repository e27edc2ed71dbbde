unit_tests += {'rulebook': files('test_rulebook.c')}
unit_tests += {'keys': files('test_keys.c'), 'quotas': files('test_quotas.c')}
unit_tests += {'approvals': files('test_approvals.c')}
