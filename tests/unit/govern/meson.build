unit_tests += {'rulebook': files('test_rulebook.c')}
