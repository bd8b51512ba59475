"""A model in physical units, its description and its file."""
