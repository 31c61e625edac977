"""The faster equivalents of xDSL's primitives do what the originals do."""

from typing import Protocol

import pytest
from xdsl.dialects import arith, test
from xdsl.dialects.builtin import ModuleOp, i32
from xdsl.ir import Block, Region
from xdsl.irdl import IRDLOperation

import abele.dialects  # noqa: F401


def nested():
    def op(*regions):
        return test.TestOp(regions=[Region([*map(Block, blocks)]) for blocks in regions])

    return ModuleOp([op(), op([[op(), op([[op()]])], [], [op()]], [], [[op()]]), op()])


def in_order(op, reverse, region_first):
    inner = [x for region in op.regions for block in region.blocks for x in block.ops]
    inner = [y for x in inner[:: -1 if reverse else 1] for y in in_order(x, reverse, region_first)]
    return [*inner, op] if region_first else [op, *inner]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("region_first", [False, True])
def test_a_walk_has_its_order_and_survives_the_removal_of_each_op(reverse, region_first):
    module, seen = nested(), []
    expected = in_order(module, reverse, region_first)
    for op in module.walk(reverse=reverse, region_first=region_first):
        seen.append(op)
        if op is not module:
            op.detach()
    assert len(seen) == 9
    assert seen == expected


def test_ops_are_equal_only_to_themselves():
    first, second = (arith.ConstantOp.from_int_and_width(1, i32) for _ in range(2))
    assert len({first, second, first, first.result, second.result, first.result}) == 4


def test_an_op_may_implement_a_protocol():
    class Sized(Protocol):
        def size(self): ...

    class SizedOp(IRDLOperation, Sized):
        name = "test.sized"

    assert issubclass(SizedOp, IRDLOperation)
    assert not isinstance(nested(), SizedOp)
