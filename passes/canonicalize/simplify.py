"""The canonicalizer: local rewrites and CSE, applied in turn until nothing changes."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ..base import Pass
from ..utils.rewriting import apply_patterns
from . import algebra, contractions, folding, gathers, views
from .cse import eliminate_common_subexpressions

_PATTERNS = (
    *folding.PATTERNS,
    *views.PATTERNS,
    *gathers.PATTERNS,
    *algebra.PATTERNS,
    *contractions.PATTERNS,
)


@dataclass(frozen=True)
class SimplifyPass(Pass):
    """Afterwards the IR is canonical, and has no common subexpressions or dead ops.

    Ops on small constants are folded. Views and casts are composed, or absorbed by their users.
    Infinities, NaN and signed zeros are respected, except that a power of one half is a square
    root. Rounding changes only where a power is multiplied out, or a scale moves from a matmul's
    operand to its result.
    """

    name = "graph-simplify"

    def rewrite(self, module: ModuleOp) -> None:
        eliminate_common_subexpressions(module)
        while apply_patterns(module, _PATTERNS) and eliminate_common_subexpressions(module):
            pass
