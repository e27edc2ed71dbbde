unit_tests += {
  'autopsy': files('test_autopsy.c'),
}
