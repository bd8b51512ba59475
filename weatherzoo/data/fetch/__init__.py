"""Downloading weather data."""
