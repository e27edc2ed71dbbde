sources += files()
message_sources = files('message.c', 'protocol.c')
agent_shared_sources += message_sources
sources += message_sources
