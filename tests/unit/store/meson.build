unit_tests += {
  'store_slots': files('test_slots.c', 'fixture.c', 'live.c'),
}
