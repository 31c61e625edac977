"""Matrix products."""

import re
from collections import Counter
from dataclasses import dataclass
from math import prod

from ....dialects.graph import MatmulOp, SelectOp, SoftmaxOp
from ....dialects.graph.expr import Expr
from ....dialects.graph.ops.base import broadcast_shapes, same_shape
from ....support.dims import Size
from ....support.dtypes import FLOAT64, is_float, widened
from ..node import Node, expect
from ..rules import rule


def product(a: Expr, b: Expr, transpose_a: bool = False, transpose_b: bool = False) -> Expr:
    """NumPy's `matmul`, which takes vectors too."""
    expect(a.rank and b.rank, "its operands must not be scalars")
    expect(a.dtype == b.dtype, f"its operands must have one type, got {a.dtype} and {b.dtype}")
    rows, columns = a.unsqueeze(0) if a.rank == 1 else a, b.unsqueeze(1) if b.rank == 1 else b
    y = rows.matmul(columns, transpose_a, transpose_b)
    return y.squeeze([axis for axis, x in ((y.rank - 2, a), (y.rank - 1, b)) if x.rank == 1])


def _unrounded(shares: Expr) -> Expr | None:
    """The f32 softmax, masked or not, that these 16-bit floats are rounded from, if any."""
    op, mask = shares.value.owner, None
    if isinstance(op, SelectOp) and op.on_false.has_one_use():
        op, mask = op.on_false.owner, op
    if not isinstance(op, SoftmaxOp) or op.log:
        return None
    wide = shares.wrap(SoftmaxOp(shares.wrap(op.input).widen().value, op.row_axis))
    return wide.unless(wide.wrap(mask.condition), wide.wrap(mask.on_true).widen()) if mask else wide


@rule("MatMul")
def matmul(_node: Node, a: Expr, b: Expr) -> Expr:
    # Attention's weights are summed in f32, so rounding them on the way would only lose bits.
    is_narrow = a.dtype == b.dtype != widened(a.dtype)
    if is_narrow and min(a.rank, b.rank) > 1 and (shares := _unrounded(a)):
        return a.wrap(MatmulOp(shares.value, b.value, dtype=a.dtype))
    return product(a, b)


@rule("Gemm")
def gemm(node: Node, a: Expr, b: Expr, c: Expr | None = None) -> Expr:
    fits = b.rank == 2 and (a.rank == 2 or node.version >= 29)
    expect(fits, f"it multiplies matrices, got {list(a.shape)} and {list(b.shape)}")
    alpha, beta = node.real("alpha"), node.real("beta")
    y = product(a, b, node.flag("transA") and a.rank > 1, node.flag("transB"))
    if not is_float(y.dtype) and not (alpha.is_integer() and beta.is_integer()):
        y = y.cast(FLOAT64)
    y = y.scaled(alpha)
    return (y + c.cast(y.dtype).scaled(beta) if c and beta else y).cast(a.dtype)


@dataclass(frozen=True)
class _Term:
    """An operand of an Einsum, with a label for each axis."""

    tensor: Expr
    labels: str

    def sizes(self, labels: str) -> list[Size]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: str) -> Expr:
        return self.tensor.transpose(*map(self.labels.index, labels))

    def without_repeats(self) -> "_Term":
        """The diagonal of the axes that share a label."""
        unique = "".join(dict.fromkeys(self.labels))
        if unique == self.labels:
            return self
        fits = same_shape(tuple(self.sizes(self.labels)), self.tensor.shape)
        expect(fits, "axes that share a label must be of one size")
        places = {
            label: self.tensor.iota(size).along(axis, len(unique))
            for axis, (label, size) in enumerate(zip(unique, self.sizes(unique), strict=True))
        }
        return _Term(self.tensor.gather([places[label] for label in self.labels], 0), unique)

    def summed_to(self, kept: str) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(self.tensor.sum(axes).squeeze(axes), _among(self.labels, kept))

    def contract(self, other: "_Term", kept: str) -> "_Term":
        """The product of two terms as one matmul, summed over the labels that are not `kept`."""
        a, b = self.summed_to(kept + other.labels), other.summed_to(kept + self.labels)
        shared = _among(a.labels, b.labels)
        batch, depth = _among(shared, kept), _except(shared, kept)
        rows, columns = _except(a.labels, shared), _except(b.labels, shared)
        depths = broadcast_shapes([tuple(a.sizes(depth)), tuple(b.sizes(depth))])

        def matrices(term: _Term, free: str) -> Expr:
            whole = term.arranged(batch + free + depth)
            whole = whole.broadcast([*term.sizes(batch + free), *depths])
            return whole.reshape(*term.sizes(batch), prod(term.sizes(free)), prod(depths))

        y = matrices(a, rows).matmul(matrices(b, columns), transpose_rhs=True)
        y = y.reshape(*y.shape[:-2], *a.sizes(rows), *b.sizes(columns))
        return _Term(y, batch + rows + columns)


def _among(labels: str, others: str) -> str:
    return "".join(label for label in labels if label in others)


def _except(labels: str, others: str) -> str:
    return "".join(label for label in labels if label not in others)


def _ellipsis(rank: int) -> str:
    """Labels for the axes that `...` stands for, which no equation can hold. They align right."""
    return "".join(chr(0x100 + axis) for axis in reversed(range(rank)))


@rule("Einsum")
def einsum(node: Node, *inputs: Expr) -> Expr:
    left, arrow, result = node.text("equation").replace(" ", "").partition("->")
    words = left.split(",")
    is_valid = all(re.fullmatch(r"[A-Za-z]*(\.\.\.[A-Za-z]*)?", word) for word in (*words, result))
    expect(is_valid and len(words) == len(inputs), "its equation must have a term for each input")
    terms: list[_Term] = []
    for word, x in zip(words, inputs, strict=True):
        labels = word.replace("...", _ellipsis(x.rank - len(word) + 3))
        expect(len(labels) == x.rank, f"the term {word!r} does not fit {list(x.shape)}")
        terms.append(_Term(x, labels).without_repeats())
    if not arrow:
        once = [label for label, count in Counter(left).items() if count == 1 and label.isalpha()]
        result = "..." + "".join(sorted(once))
    used = {label for term in terms for label in term.labels}
    result = result.replace("...", _ellipsis(sum(not label.isascii() for label in used)))
    expect(len(used.intersection(result)) == len(result), "its result's labels must be its inputs'")
    total, *rest = terms
    for done, term in enumerate(rest, 1):
        total = total.contract(term, result + "".join(later.labels for later in rest[done:]))
    return total.summed_to(result).arranged(result)
