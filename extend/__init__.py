"""All that a plugin imports from abele: what ops, rules and passes are written with, and two calls.

An installed plugin names its module in the entry point group `abele.plugins`.
"""

from ..dialects import graph
from ..dialects.graph import BinaryOp, ElementwiseOp, TensorOp, UnaryOp
from ..dialects.graph.expr import Expr
from ..passes.analysis.matching import producer, splat_of
from ..passes.analysis.tiling import TilingAxis
from ..passes.base import Pass
from ..passes.training.autodiff.site import Site
from ..passes.utils.body_builder import BodyBuilder
from ..passes.utils.rewriting import apply_patterns
from .registration import register_op, register_pass

__all__ = [
    "BinaryOp",
    "BodyBuilder",
    "ElementwiseOp",
    "Expr",
    "Pass",
    "Site",
    "TensorOp",
    "TilingAxis",
    "UnaryOp",
    "apply_patterns",
    "graph",
    "producer",
    "register_op",
    "register_pass",
    "splat_of",
]
