raw_client = files('raw_client.c')
unit_tests += {
  'http_forms': files('test_forms.c'),
  'http_reach': files('test_reach.c'),
  'http_reader': files('test_reader.c'),
  'http_relay': files('test_relay.c') + raw_client,
  'http_server': files('test_server.c') + raw_client,
}
