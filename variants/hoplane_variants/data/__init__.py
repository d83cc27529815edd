"""Users' data into one checked `Dataset`."""
