sources += files('charter.c', 'load.c', 'members.c', 'peers.c', 'placement.c', 'spread.c', 'table.c')
sources += files('moves.c', 'relays.c', 'rescue.c', 'steward.c', 'titles.c')
