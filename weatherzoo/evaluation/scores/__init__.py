"""Forecasts against the truth."""
