"""How each ONNX op decomposes into the graph dialect, in a file per family."""

from importlib import import_module
from pkgutil import iter_modules

from .table import NEWEST_OPSET, OLDEST_OPSET, RULES, Rule

__all__ = ["NEWEST_OPSET", "OLDEST_OPSET", "RULES", "Rule"]

# Each family enters its rules in the table as it is imported.
for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
