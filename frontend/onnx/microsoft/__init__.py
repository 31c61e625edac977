"""The import of onnxruntime's contrib ops, which its optimiser and its quantiser write."""

from importlib import import_module
from pkgutil import iter_modules

from .table import CONTRIB_OPS

__all__ = ["CONTRIB_OPS"]

# Each family enters its rules in the table as it is imported.
for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
