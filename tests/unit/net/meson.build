unit_tests += {
  'net_links': files('test_links.c'),
  'net_parsers': files('test_parsers.c'),
  'net_policy': files('test_policy.c'),
  'net_relay': files('test_relay.c'),
}
