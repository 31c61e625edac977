"""Faster equivalents of the few xDSL primitives in which half of a compilation's time goes.

None changes a result. They are installed once, when the dialects are first imported.
"""

from . import access, construction


def tune_xdsl() -> None:
    """Installs the equivalents. Classes that are defined later inherit them."""
    for owner, name, value in (*access.replacements(), *construction.replacements()):
        setattr(owner, name, value)
