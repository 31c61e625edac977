"""Turning repeated sequences of ops into functions and calls."""

from .extraction import DEFERRED
from .outline_pass import OutlinePass

__all__ = ["DEFERRED", "OutlinePass"]
