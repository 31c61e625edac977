"""The verifier of whole modules: the rules that no op can check by itself.

Together with the ops' own verifiers, they make a module safe to run.
"""

from .conflicts import check_writable
from .module import check_module

__all__ = ["check_module", "check_writable"]
