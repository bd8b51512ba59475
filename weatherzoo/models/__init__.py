"""The networks, which map normalised states to the next normalised state."""

from weatherzoo.models.fengwu import FengWu
from weatherzoo.models.network import Fields, Network
from weatherzoo.models.pangu import Pangu
from weatherzoo.models.released_fengwu import ReleasedFengWu

__all__ = ["FengWu", "Fields", "Network", "Pangu", "ReleasedFengWu"]
