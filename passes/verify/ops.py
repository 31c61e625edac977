"""The ops' own verifiers, which run once for all the equal steps of layers and pieces."""

from collections.abc import Hashable

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue

from ...dialects import tile
from ..analysis.blocks import blocks_of

_LABEL = "label"
_Holder = ModuleOp | func.FuncOp | tile.RepeatOp
_Step = tile.ComputeSetOp | tile.ViewOp
"""The frequent ops whose verifiers see only types, settings and regions, unless a view moves."""


def verify_ops(op: Operation, verified: set[Hashable]) -> None:
    """`Operation.verify`, less the steps whose structure is among those `verified`."""
    blocks = blocks_of(op)
    if isinstance(op, _Holder) and len(blocks) == 1 and not blocks[0].is_empty:
        for inner in blocks[0].ops:
            verify_ops(inner, verified)
        op.verify(verify_nested_ops=False)
    elif not isinstance(op, _Step) or (isinstance(op, tile.ViewOp) and len(op.operands) != 1):
        op.verify()
    elif (structure := _structure(op)) not in verified:
        op.verify()
        verified.add(structure)


def _structure(step: Operation) -> Hashable:
    """All of a step but its label. Types count by identity, which is quick and mostly shared."""
    parts: list[Hashable] = [type(step.parent_op()), step.next_op is None]
    numbers: dict[SSAValue, int] = {}
    for op in step.walk():
        parts += (type(op), *op.attributes.items())
        parts += (_LABEL if _is_label(*x) else x for x in op.properties.items())
        parts += (numbers.setdefault(x, len(numbers)) for x in op.operands)
        parts += ((type(x), id(x.type)) for x in (*op.operands, *op.results))
        numbers.update((x, len(numbers)) for x in op.results)
        for region in op.regions:
            parts.append("region")
            for block in region.blocks:
                parts.append((len(block.ops), *(id(x.type) for x in block.args)))
                numbers.update((x, len(numbers)) for x in block.args)
    return tuple(parts)


def _is_label(name: str, value: object) -> bool:
    return name == _LABEL and isinstance(value, StringAttr)
