"""From graph and exchange ops on tensors to tile steps on views of memory."""

from .module import LowerToTilePass

__all__ = ["LowerToTilePass"]
