"""The pass that raises spelled-out idioms to whole ops."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ..base import Pass
from ..utils.compose_views import COMPOSING_PATTERNS
from ..utils.rewriting import apply_patterns
from . import rotation, rows
from .cse import eliminate_common_subexpressions
from .gelu import RecognizeGelu


@dataclass(frozen=True)
class RecognizePass(Pass):
    """Afterwards layer and RMS normalisation, GELU and softmax are each one op.

    Rotary embedding is `pairs * cos + swapped(pairs) * [-sin, sin]`, in which the pairs and their
    swap are views, so that it fuses into one kernel.

    It expects the canonical IR of `graph-simplify`. A constant of a formula must be its true value,
    rounded to the element type.
    """

    name = "graph-recognize"

    def rewrite(self, module: ModuleOp) -> None:
        apply_patterns(module, [RecognizeGelu(), *rows.PATTERNS])
        if apply_patterns(module, rotation.PATTERNS):
            # All layers share their tables.
            apply_patterns(module, COMPOSING_PATTERNS)
            eliminate_common_subexpressions(module)
