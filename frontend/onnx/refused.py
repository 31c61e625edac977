"""Poison values for results that cannot be imported, and an idiom that can do without them."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import NodeProto

from ...dialects.graph.expr import Expr
from ...support.dtypes import BOOL
from ...support.errors import Error
from .protos import op_type_of
from .value import OnnxValue


@dataclass(frozen=True, eq=False)
class Refused:
    """A poison value: a result that cannot be imported, such as one whose shape depends on data.

    It spreads to the nodes that use it, and its error is raised only if an output needs it.
    """

    error: Error
    node: NodeProto
    inputs: "Sequence[OnnxValue | Refused | None]"


def _operands(
    value: OnnxValue | Refused | None, op_type: str, **required: list[int] | bytes
) -> Sequence[OnnxValue | Refused | None]:
    """The inputs of a refused node of this type and these attributes, padded with None."""
    if isinstance(value, Refused) and op_type_of(value.node) == op_type:
        stated = {a.name: a.s or list(a.ints) for a in value.node.attribute}
        if all(stated.get(name, setting) == setting for name, setting in required.items()):
            return [*value.inputs, None, None, None]
    return [None, None, None]


def masked_fill(result: Refused) -> Expr | None:
    """scatter_nd(x, transpose(non_zero(mask)), reshape(expand(c))) -> select(mask, c, x)

    This is how PyTorch exports `x[mask] = c`.
    """
    x, places, updates, *_ = _operands(result, "ScatterND", reduction=b"none")
    mask = _operands(_operands(places, "Transpose", perm=[1, 0])[0], "NonZero")[0]
    fill = _operands(_operands(updates, "Reshape")[0] or updates, "Expand")[0]
    if not (isinstance(x, Expr) and isinstance(mask, Expr) and isinstance(fill, Expr)):
        return None
    if fill.size != 1 or mask.shape != x.shape[: mask.rank]:
        return None
    mask = mask.cast(BOOL).reshape(*mask.shape, *[1] * (x.rank - mask.rank))
    return fill.reshape().where(mask, x)
