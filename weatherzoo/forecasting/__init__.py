"""Forecasts: one or several models, stepped forward from one or many initial times."""

from weatherzoo.forecasting.api import iterate, rollout

__all__ = ["iterate", "rollout"]
