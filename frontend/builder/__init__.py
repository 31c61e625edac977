"""Programs written in Python: `abele.Builder` and `abele.ops`."""

from . import ops
from .builder import Builder

__all__ = ["Builder", "ops"]
