wire_sources = files('frame.c', 'message.c', 'protocol.c', 'session.c', 'stream.c')
agent_shared_sources += wire_sources
sources += wire_sources + files('channel.c')
agent_shared_sources += files('websocket.c')
sources += files('websocket.c')
