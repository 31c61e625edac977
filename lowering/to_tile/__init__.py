"""The lowering of graph and exchange ops to tile steps on views of memory. See `stages.py`."""

from .stages import LowerToTilePass as LowerToTilePass
