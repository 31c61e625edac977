"""The search for the pass that changes a module's results, by running the IR on seeded inputs."""

from .check import NumericsCheck

__all__ = ["NumericsCheck"]
