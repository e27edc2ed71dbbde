foreach subject : ['files', 'machine', 'processes', 'watches']
  unit_tests += {'agent_' + subject: files('test_' + subject + '.c', 'host.c')}
endforeach
