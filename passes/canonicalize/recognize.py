"""The pass that raises spelled-out idioms to whole ops."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ..base import Pass
from ..utils.rewriting import apply_patterns
from . import rows
from .gelu import RecognizeGelu


@dataclass(frozen=True)
class RecognizePass(Pass):
    """Afterwards layer and RMS normalisation, GELU and softmax are each one op.

    It expects the canonical IR of `graph-simplify`. A constant of a formula must be its true value,
    rounded to the element type.
    """

    name = "graph-recognize"

    def rewrite(self, module: ModuleOp) -> None:
        apply_patterns(module, [RecognizeGelu(), *rows.PATTERNS])
