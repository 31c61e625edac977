"""The passes that end every pipeline."""

from ..passes.base import Pass
from ..passes.tile.allocate import AllocatePass
from .to_tile import LowerToTilePass

PASSES: tuple[type[Pass], ...] = (LowerToTilePass, AllocatePass)
