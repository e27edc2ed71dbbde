sources += files('address.c', 'contacts.c', 'devices.c', 'diagnose.c', 'dns.c', 'filter.c', 'gateway.c',
  'guard.c', 'hello.c', 'hub.c', 'namespace.c', 'netlink.c', 'network.c', 'nftables.c', 'peer.c',
  'policy.c', 'requests.c', 'resolver.c', 'ruleset.c', 'tap.c', 'web.c')
sources += files('doorbell.c')
sources += files('flow.c')
libraries += [dependency('libmnl'), dependency('libnftables')]
sources += files('rules.c', 'tripwire.c', 'wall.c')
sources += files('exceptions.c')
