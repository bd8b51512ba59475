"""Forecasts: one or several models, stepped forward from one or many initial times."""

from weatherzoo.forecasting.job import rollout

__all__ = ["rollout"]
