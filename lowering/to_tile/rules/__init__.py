"""How each op becomes tile ops. Importing this package adds every module's rules to the table."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f".{_module.name}", __name__)
