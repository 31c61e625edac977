"""From graph and exchange ops on tensors to tile steps on views of memory. See `stages.py`."""

from .stages import LowerToTilePass as LowerToTilePass
