"""The former home of these names."""

from weatherzoo.data.readers.stored import UnreadableError, canonical_name

__all__ = ["UnreadableError", "canonical_name"]
