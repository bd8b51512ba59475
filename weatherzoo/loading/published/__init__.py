"""The files that the authors of Pangu-Weather and FengWu published."""
