"""Carrying a trained model over to other variables, levels, frames, steps and grids."""
