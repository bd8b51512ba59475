"""The keys of a config, and how it is read."""
