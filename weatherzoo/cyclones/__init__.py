"""Cyclone tracks, and their errors against a best track."""
