"""The passes that end every pipeline."""

from ..passes.allocate import AllocatePass
from ..passes.base import Pass
from .to_tile import LowerToTilePass

PASSES: tuple[type[Pass], ...] = (LowerToTilePass, AllocatePass)
