"""Keeping in memory as much as fits, tensor by tensor, and the rest on disk."""

from .scratch import FitScratchPass
from .variables import FitVariablesPass

__all__ = ["FitScratchPass", "FitVariablesPass"]
