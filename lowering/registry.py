"""The passes that end a pipeline."""

from ..passes.allocate import AllocatePass
from ..passes.base import Pass
from ..passes.ipu import EstimatePass, MapToTilesPass, PlanMultiConvPass, SetChipPass
from .to_tile import LowerToTilePass

PASSES: tuple[type[Pass], ...] = (
    SetChipPass,
    LowerToTilePass,
    PlanMultiConvPass,
    AllocatePass,
    MapToTilesPass,
    EstimatePass,
)
