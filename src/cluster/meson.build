# Each file of the room is added to `sources` here.
