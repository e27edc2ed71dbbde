unit_tests += {
  'spool': files('test_spool.c'),
  'guest': files('test_guest.c', 'puppet.c'),
}
