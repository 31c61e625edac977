"""How each ONNX op decomposes into the graph dialect, in a file per family."""

from importlib import import_module
from pkgutil import walk_packages

from ..rules import RULES

__all__ = ["RULES"]

# Each family enters its rules in the table as it is imported.
for _family in walk_packages(__path__, f"{__name__}."):
    import_module(_family.name)
