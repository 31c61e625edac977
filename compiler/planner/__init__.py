"""From a number of bytes to a plan: the options with which ordinary passes make a program fit."""

from .search import Planner
from .trials import Trials

__all__ = ["Planner", "Trials"]
