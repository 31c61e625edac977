"""The heads of attention: splitting and joining them, and their rotary embedding."""

from .....dialects.graph.expr import Expr
from .....dialects.graph.formulas.rotation import rotated
from .....support.dims import Span
from ...node import Node, expect
from ...rules import rule


def split_heads(x: Expr, heads: int) -> Expr:
    """`[batch, length, heads * width]` as `[batch, heads, length, width]`."""
    fits = x.rank == 3 and heads > 0 and x.shape[2] % heads == 0
    expect(fits, f"it cannot split {list(x.shape)} into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def joined_heads(x: Expr) -> Expr:
    """The inverse of `split_heads`."""
    batch, heads, length, width = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * width)


def rotated_heads(x: Expr, cos: Expr, sin: Expr, positions: Expr | None, interleaved: bool) -> Expr:
    """The heads, turned by the tables' rows at `positions[batch, length]`.

    Without positions, the tables have a row for each token.
    """
    fits = cos.rank == (2 if positions else 3) == sin.rank and 2 * cos.shape[-1] <= x.shape[3]
    expect(fits, f"its tables {list(cos.shape)} do not fit heads of {list(x.shape)}")
    expect(cos.shape[-1] == sin.shape[-1], f"its tables differ: {[*cos.shape]} and {[*sin.shape]}")
    rows = (table.gather([positions], 0) if positions else table for table in (cos, sin))
    cos, sin = (table.unsqueeze(1).widen() for table in rows)
    return rotated(x.widen(), cos, sin, interleaved).cast(x.dtype)


@rule("RotaryEmbedding")
def rotary_embedding(
    node: Node, x: Expr, cos: Expr, sin: Expr, positions: Expr | None = None
) -> Expr:
    heads = x if x.rank == 4 else split_heads(x, node.integer("num_heads"))
    pairs = (node.integer("rotary_embedding_dim", 0) or heads.shape[3]) // 2
    expect(
        all(x.rank and pairs <= x.shape[-1] for x in (cos, sin)), f"its tables need {pairs} columns"
    )
    cos, sin = (table.slice({table.rank - 1: Span(0, pairs)}) for table in (cos, sin))
    y = rotated_heads(heads, cos, sin, positions, node.flag("interleaved"))
    return y if x.rank == 4 else joined_heads(y)
