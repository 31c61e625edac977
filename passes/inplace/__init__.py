"""Ops that write their operands: those that users state, and those that the compiler chooses."""

from .ambiguity import CheckAmbiguityPass
from .automatic import InplacePass
from .functionalize import FunctionalizePass, functionalize
from .legality import Overwrites

__all__ = ["CheckAmbiguityPass", "FunctionalizePass", "InplacePass", "Overwrites", "functionalize"]
