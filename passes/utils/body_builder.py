"""Building scalar bodies in which nothing is computed twice."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects import arith
from xdsl.dialects.builtin import AnyFloat, FloatAttr, IntegerAttr, IntegerType
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.utils.hints import isa

from ...dialects.scalar import YieldOp
from ...dialects.types import dtype_of, scalar_type
from ...support.dtypes import DType


class BodyBuilder:
    """A builder of one scalar body, with value numbering: an equal op is reused."""

    def __init__(self) -> None:
        self._block = Block()
        self._known: dict[Hashable, SSAValue] = {}

    def __call__(self, op: Operation) -> SSAValue:
        key = (op.name, *op.operands, *op.result_types, *op.properties.values())
        if key in self._known:
            op.erase()
        else:
            self._block.add_op(op)
            self._known[key] = op.results[0]
        return self._known[key]

    def argument(self, dtype: DType) -> SSAValue:
        return self._block.insert_arg(scalar_type(dtype), len(self._block.args))

    def constant(self, value: ArrayLike, like: SSAValue | DType) -> SSAValue:
        type = like.type if isinstance(like, SSAValue) else scalar_type(like)
        number = np.asarray(value).astype(dtype_of(type)).item()
        if isa(type, IntegerType):
            return self(arith.ConstantOp(IntegerAttr(int(number), type)))
        assert isinstance(type, AnyFloat)
        return self(arith.ConstantOp(FloatAttr(number, type)))

    def inline(self, body: Region, arguments: Sequence[SSAValue]) -> list[SSAValue]:
        """Copies another body's ops, and returns what it yields."""
        values: dict[SSAValue, SSAValue] = dict(zip(body.block.args, arguments, strict=True))
        *ops, last = body.block.ops
        for op in ops:
            values[op.results[0]] = self(op.clone(values))
        return [values[operand] for operand in last.operands]

    def finish(self, results: Sequence[SSAValue]) -> Region:
        self._block.add_op(YieldOp(*results))
        return Region(self._block)
