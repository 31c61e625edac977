"""Keys of tile ops, by which work on one step serves the equal steps of other layers and pieces."""

from collections.abc import Hashable

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue

_LABEL = "label"


def step_key(root: Operation) -> Hashable:
    """All of an op and its regions, but for labels and for which values its operands are.

    Unlike `structure_of`, it takes types by identity, which is quick and mostly shared. So a key
    holds only while its op lives.
    """
    parts: list[Hashable] = []
    numbers: dict[SSAValue, int] = {}
    for op in root.walk():
        parts += (type(op), *op.attributes.items())
        for name, value in op.properties.items():
            parts += (name, None if name == _LABEL and isinstance(value, StringAttr) else value)
        for value in (*op.operands, *op.results):
            parts += (numbers.setdefault(value, len(numbers)), type(value), id(value.type))
        for region in op.regions:
            parts.append("region")
            for block in region.blocks:
                parts.append((len(block.ops), *(id(x.type) for x in block.args)))
                numbers.update((x, len(numbers)) for x in block.args)
    return tuple(parts)
