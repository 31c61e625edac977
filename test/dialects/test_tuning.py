"""The faster equivalents of xDSL's primitives do what the originals do."""

from typing import Protocol

import pytest
from xdsl.builder import ImplicitBuilder
from xdsl.dialects import arith, test
from xdsl.dialects.builtin import DenseArrayBase, ModuleOp, f32, i32, i64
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


def test_a_new_op_has_its_uses_and_defaults_and_reaches_an_implicit_builder():
    with ImplicitBuilder(block := Block(arg_types=[i32])) as (x,):
        product = arith.MuliOp(x, x)
        test.TestOp([product.result, x], [i32, i32])
    assert [op.name for op in block.ops] == ["arith.muli", "test.op"]
    assert sorted((use.operation.name, use.index) for use in x.uses) == [
        ("arith.muli", 0),
        ("arith.muli", 1),
        ("test.op", 1),
    ]
    assert "overflowFlags" in product.properties
    assert block.last_op.results[1:].types == (i32,)


def test_shared_arrays_keep_their_types_and_the_sign_of_zero():
    arrays = [DenseArrayBase.from_list(type, [0, 1]) for type in (i32, i64, i32)]
    assert [(x.elt_type, x.get_values()) for x in arrays] == [(t, (0, 1)) for t in (i32, i64, i32)]
    zeros = [DenseArrayBase.from_list(f32, [zero]).get_values() for zero in (0.0, -0.0)]
    assert str(zeros) == "[(0.0,), (-0.0,)]"
    assert DenseArrayBase.from_list(data_type=i32, data=[0, 1]) == arrays[0]


def test_an_op_may_implement_a_protocol():
    class Sized(Protocol):
        def size(self): ...

    class SizedOp(IRDLOperation, Sized):
        name = "test.sized"

    assert issubclass(SizedOp, IRDLOperation)
    assert not isinstance(nested(), SizedOp)
