"""How each ONNX op decomposes into the graph dialect, in a file per family."""

from importlib import import_module
from pkgutil import iter_modules

from ..rules import RULES

__all__ = ["RULES"]

# Each family enters its rules in the table as it is imported.
for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
