"""Poison values for results that cannot be imported."""

from dataclasses import dataclass

from ...support.errors import Error


@dataclass(frozen=True, eq=False)
class Refused:
    """A poison value: a result that cannot be imported, such as one whose rank depends on data.

    It spreads to the nodes that use it, and its error is raised only if an output needs it.
    """

    error: Error
