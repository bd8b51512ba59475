"""Maps, curves and pictures of masks."""
