"""Random numbers as integer arithmetic, which fuses with whatever uses them."""

from dataclasses import dataclass
from math import prod

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.graph import Emitter, NotOp, RandomOp
from ...dialects.graph.expr import Expr
from ...dialects.graph.ops.training import HASH_INCREMENT, HASH_ROUNDS, RANDOM_BITS
from ...dialects.types import shape_of
from ...support.dtypes import DTYPES, FLOAT32, INT32
from ..base import Pass
from ..utils.rewriting import apply_patterns

_KEY, _WORD = DTYPES["ui64"], DTYPES["ui32"]


def _scramble(x: Expr) -> Expr:
    for shift, factor in HASH_ROUNDS[x.dtype.itemsize]:
        x = (x ^ x >> shift).scaled(factor)
    return x


def _absorb(key: Expr, word: Expr) -> Expr:
    return _scramble(key + (word.cast(_KEY) + 1) * HASH_INCREMENT)


def uniform_numbers(emit: Emitter, op: RandomOp) -> SSAValue:
    """Emits the op's result as elementwise work on a key per row and a key per column."""
    shape = shape_of(op.result)
    key = Expr(emit.constant(0, _KEY), emit)
    for word in (key.wrap(op.seed), key.wrap(op.step), key.like(op.stream.value.data)):
        key = _absorb(key, word)
    *outer, length = shape or (1,)
    # Only the last scramble, on 32-bit words, is done for every element.
    rows = _absorb(key, key.iota(prod(outer)).reshape(*outer, 1)).cast(_WORD)
    columns = _absorb(key.apply(NotOp), key.iota(length)).cast(_WORD)
    bits = _scramble(rows ^ columns) >> 32 - RANDOM_BITS
    uniform = bits.cast(INT32).cast(FLOAT32) * 2.0**-RANDOM_BITS
    return uniform.reshape(*shape).value


class ExpandRandom(RewritePattern):
    """random(seed, step) -> scramble(hash(key, row) ^ hash(~key, column)) / 2 ** 32"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: RandomOp, rewriter: PatternRewriter) -> None:
        rewriter.replace(op, [], [uniform_numbers(Emitter(rewriter), op)])


@dataclass(frozen=True)
class ExpandRandomPass(Pass):
    """Afterwards each `graph.random` is elementwise work on a key per row and a key per column."""

    name = "graph-expand-random"

    def rewrite(self, module: ModuleOp) -> None:
        apply_patterns(module, [ExpandRandom()])
