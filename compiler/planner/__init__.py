"""The planner: it finds the options with which ordinary passes make a program fit a budget."""

from .candidates import CandidateCompiler
from .search import Planner

__all__ = ["CandidateCompiler", "Planner"]
