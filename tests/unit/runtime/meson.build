unit_tests += {
  'autopsy': files('test_autopsy.c'),
  'gvisor': files('test_gvisor.c'),
}
