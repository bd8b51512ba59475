"""Download, cache and import the published Pangu-Weather and FengWu weights."""
