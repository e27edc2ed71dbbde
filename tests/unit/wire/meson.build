unit_tests += {
  'message': files('test_message.c'),
  'session': files('test_session.c', 'pipe.c'),
  'session_model': files('test_session_model.c', 'pipe.c'),
  'channel': files('test_channel.c'),
}
