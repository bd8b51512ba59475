"""`weatherzoo doctor`: checks that weatherzoo computes the right values on this machine."""
