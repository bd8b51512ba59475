"""Carrying a trained model over to other variables, levels, frames, steps and grids."""

from weatherzoo.training.adapting.carrying import adapt
from weatherzoo.training.adapting.constants import needs_statistics, static_problems
from weatherzoo.training.adapting.first_forecast import Trial
from weatherzoo.training.adapting.report import Report

__all__ = ["Report", "Trial", "adapt", "needs_statistics", "static_problems"]
