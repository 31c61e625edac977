"""Maps tile IR onto an IPU: homes for data, tiles for work, memory and estimated cycles."""

from .mapping import MapToTilesPass, SetChipPass
from .multi_conv import PlanMultiConvPass
from .profile import ChipProfile, EstimatePass

__all__ = ["ChipProfile", "EstimatePass", "MapToTilesPass", "PlanMultiConvPass", "SetChipPass"]
