"""The canonical form of a scalar body, so that equal bodies share a compiled kernel."""

from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.ir import BlockArgument, Operation, Region, SSAValue

from ...dialects.types import dtype_of
from ..utils.body_builder import BodyBuilder

_COMMUTATIVE = (
    *(arith.AddfOp, arith.MulfOp, arith.MaximumfOp, arith.MinimumfOp),
    *(arith.AddiOp, arith.MuliOp, arith.AndIOp, arith.OrIOp, arith.XOrIOp),
    *(arith.MaxSIOp, arith.MinSIOp, arith.MaxUIOp, arith.MinUIOp),
)
"""The commutative scalar ops. xDSL gives its `Commutative` trait to only some of them."""


def canonical_body(
    body: Region, inputs: Sequence[SSAValue], first: SSAValue | None = None
) -> tuple[list[SSAValue], Region]:
    """The distinct inputs that the body uses, and a copy of the body that takes just those.

    Ops and inputs come in the order in which the results need them, but `first` leads. Of two
    operands that commute, the one at the end of the longer chain is on the left.
    """
    *ops, last = body.block.ops
    depth: dict[SSAValue, int] = {
        argument: 2 if inputs[argument.index] is first else 1 for argument in body.block.args
    }
    for op in ops:
        depth[op.results[0]] = max((depth[operand] + 2 for operand in op.operands), default=0)

    emit = BodyBuilder()
    arguments = {first: emit.argument(dtype_of(first))} if first else {}
    copies: dict[SSAValue, SSAValue] = {}
    pending = list(reversed(last.operands))
    while pending:
        value = pending[-1]
        if value in copies:
            pending.pop()
        elif isinstance(value, BlockArgument):
            if (input := inputs[value.index]) not in arguments:
                arguments[input] = emit.argument(dtype_of(input))
            copies[value] = arguments[input]
        else:
            op = value.owner
            assert isinstance(op, Operation)
            operands = list(op.operands)
            if isinstance(op, _COMMUTATIVE):
                operands.sort(key=lambda operand: -depth[operand])
            if missing := [operand for operand in operands if operand not in copies]:
                pending += reversed(missing)
            else:
                copy = type(op).create(
                    operands=[copies[operand] for operand in operands],
                    result_types=op.result_types,
                    properties=dict(op.properties),
                )
                copies[value] = emit(copy)
    return list(arguments), emit.finish([copies[operand] for operand in last.operands])
