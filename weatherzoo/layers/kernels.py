"""Moved to `tuning`."""

from weatherzoo.layers.tuning.memory import keep_freed_memory

__all__ = ["keep_freed_memory"]
