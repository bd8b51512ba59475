"""Tables of stations, places and cyclone tracks."""
