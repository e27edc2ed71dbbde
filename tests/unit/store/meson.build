unit_tests += {
  'store_formats': files('test_formats.c', 'fixture.c'),
  'store_merge': files('test_merge.c', 'fixture.c'),
  'data_folder': files('test_data_folder.c', 'fixture.c'),
  'store_model': files('test_model.c', 'fixture.c'),
  'store_process': files('test_process.c', 'fixture.c', 'live.c'),
  'store_cache': files('test_cache.c', 'fixture.c'),
  'store_remote': files('test_remote.c', 'fixture.c', 'live.c'),
  'store_slots': files('test_slots.c', 'fixture.c', 'live.c'),
  'store_crew': files('test_crew.c'),
  'store_ublk': files('test_ublk.c', 'fixture.c', 'live.c'),
}
