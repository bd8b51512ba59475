"""Writing forecasts: their layout, formats and files."""
