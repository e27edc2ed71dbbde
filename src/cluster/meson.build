sources += files('charter.c', 'load.c', 'members.c', 'peers.c', 'placement.c', 'spread.c', 'table.c')
