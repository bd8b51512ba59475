"""Forecasts against the truth: scores, spectra and climatologies."""
