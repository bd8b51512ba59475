"""Forecasts: one or several models, stepped forward from one or many initial times."""
