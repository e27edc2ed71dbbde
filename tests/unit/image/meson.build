unit_tests += {'image_names': files('test_names.c')}
unit_tests += {'image_ranges': files('test_ranges.c')}
