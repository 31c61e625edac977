"""Matrix products."""

from ....support.dtypes import FLOAT64, is_float
from ..node import Node, expect
from ..tensor import Tensor
from .table import rule


def product(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's `matmul`, which takes vectors too."""
    expect(a.rank and b.rank, "its operands must not be scalars")
    expect(a.dtype == b.dtype, f"its operands must have one type, got {a.dtype} and {b.dtype}")
    y = (a.unsqueeze(0) if a.rank == 1 else a).matmul(b.unsqueeze(1) if b.rank == 1 else b)
    return y.squeeze([axis for axis, x in ((y.rank - 2, a), (y.rank - 1, b)) if x.rank == 1])


@rule("MatMul")
def matmul(_node: Node, a: Tensor, b: Tensor) -> Tensor:
    return product(a, b)


@rule("Gemm")
def gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    expect(a.rank == b.rank == 2, f"it multiplies matrices, got {[*a.shape]} and {[*b.shape]}")
    alpha, beta = node.real("alpha"), node.real("beta")
    y = a.matmul(b, node.flag("transA"), node.flag("transB"))
    if not is_float(y.dtype) and not (alpha.is_integer() and beta.is_integer()):
        y = y.cast(FLOAT64)
    y = y.scaled(alpha)
    return (y + c.cast(y.dtype).scaled(beta) if c and beta else y).cast(a.dtype)
