unit_tests += {
  'admission': files('test_admission.c'),
  'spool': files('test_spool.c'),
  'guest': files('test_guest.c', 'puppet.c'),
}
