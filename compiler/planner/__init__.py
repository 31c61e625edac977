"""From a number of bytes to a plan: the options with which ordinary passes make a program fit."""

from .candidates import CandidateCompiler
from .search import Planner

__all__ = ["CandidateCompiler", "Planner"]
