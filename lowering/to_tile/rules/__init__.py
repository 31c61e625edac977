"""The rules that turn each op into tile ops. Importing this package fills the table with them."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f".{_module.name}", __name__)
