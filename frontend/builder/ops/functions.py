"""Python functions on tensors, as functions of the program that are called or repeated."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import signature
from operator import index
from typing import Any

from xdsl.dialects import arith, func, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Block, SSAValue

from ....dialects.names import hint
from ....passes.analysis import AliasAnalysis
from ..blame import blaming
from ..tensor import Tensor, first_tensor, value_of
from ..trace import Trace

Body = Callable[..., Tensor | Sequence[Tensor] | None]


@dataclass(frozen=True)
class Function:
    """A traced Python function, and what its calls need to know."""

    op: func.FuncOp
    captured: tuple[SSAValue, ...]
    """The values that it takes from around it, which follow the caller's own arguments."""

    returns_tuple: bool


def call(body: Body, *arguments: Tensor) -> Any:
    """Calls `body(*arguments)` as a function of the program, and returns its results.

    Calls that build the same ops share one function. Arguments are passed by reference, and so are
    the tensors that the body takes from around it.
    """
    trace, function = _function_for("call", body, arguments)
    with blaming("call"):
        results = _call(trace, function, [*map(value_of, arguments)])
    return _returned(trace, function, results)


def repeat(body: Body, count: int, *arguments: Tensor) -> Any:
    """Calls `body` `count` times in a loop, each time with its results as the first arguments."""
    trace, function = _function_for("repeat", body, arguments)
    type = function.op.function_type
    with blaming("repeat"):
        if (count := index(count)) < 0:
            raise ValueError(f"the count must not be negative, got {count}")
        results, taken = list(type.outputs), list(type.inputs)[: len(arguments)]
        if results != taken[: len(results)]:
            raise ValueError(
                "the results must have the types of the first arguments, got "
                f"({', '.join(map(str, results))}) for ({', '.join(map(str, taken))})"
            )
    aliases, block = AliasAnalysis(trace.library), function.op.body.block
    assert block.last_op is not None
    written = {access.place.root for access in aliases.summary_of(block) if access.writes}
    # An argument that comes back as it went in stays the caller's own storage throughout.
    carried = [
        position
        for position, result in enumerate(block.last_op.operands)
        if aliases.place(result) != aliases.place(block.args[position])
    ]

    def loop(*tensors: Tensor) -> Any:
        values, rounds = [*map(value_of, tensors)], count
        if rounds and any(block.args[position] in written for position in carried):
            # The loop carries copies, and the first round must write the caller's own tensors.
            values[: len(results)], rounds = _call(trace, function, values), rounds - 1
        return _returned(trace, function, _loop(trace, function, rounds, values, carried))

    if not written:
        with blaming("repeat"):
            return loop(*arguments)

    def in_order(*tensors: Tensor) -> Any:
        with trace.in_sequence():
            return loop(*tensors)

    # As a call, its results follow all its writes, even those results that are its arguments.
    in_order.__name__ = f"repeat_{_name_of(body)}"
    return call(in_order, *arguments)


def _loop(
    trace: Trace, function: Function, count: int, values: list[SSAValue], carried: Sequence[int]
) -> list[SSAValue]:
    insert, initial = trace.emit.builder.insert, [values[position] for position in carried]
    body = Block(arg_types=[IndexType(), *(value.type for value in initial)])

    def with_carried(new: Sequence[SSAValue]) -> list[SSAValue]:
        replacements = dict(zip(carried, new, strict=True))
        return [replacements.get(position, value) for position, value in enumerate(values)]

    with trace.inside(body):
        results = _call(trace, function, with_carried(body.args[1:]))
        body.add_op(scf.YieldOp(*(results[position] for position in carried)))
    start, stop, step = (
        insert(arith.ConstantOp(IntegerAttr(n, IndexType()))) for n in (0, count, 1)
    )
    return with_carried(insert(scf.ForOp(start, stop, step, initial, body)).results)[: len(results)]


def _call(trace: Trace, function: Function, values: Sequence[SSAValue]) -> list[SSAValue]:
    arguments = [*values, *map(trace.local, function.captured)]
    op = func.CallOp(function.op.sym_name.data, arguments, list(function.op.function_type.outputs))
    return list(trace.emit.builder.insert(op).results)


def _returned(trace: Trace, function: Function, values: Sequence[SSAValue]) -> Any:
    tensors = tuple(Tensor(trace, value) for value in values)
    return tensors if function.returns_tuple else next(iter(tensors), None)


def _function_for(action: str, body: Body, arguments: Sequence[Tensor]) -> tuple[Trace, Function]:
    """Traces the body. Each call does so anew, since what the body reads may have changed."""
    with blaming(action):
        trace = first_tensor(*arguments).trace
        types = [first_tensor(argument).value.type for argument in arguments]
        names = signature(body).bind(*arguments).arguments
    with trace.new_frame() as frame:
        parameters = [frame.block.insert_arg(type, n) for n, type in enumerate(types)]
        for parameter, name in zip(parameters, names, strict=False):
            hint(parameter, name)
        tensors = [Tensor(trace, parameter) for parameter in parameters]
        returned = body(*tensors)
        results = returned if isinstance(returned, Sequence) else [returned]
        with blaming(action):
            own = (first_tensor(first_tensor(x), *tensors) for x in results if returned is not None)
            values = [*map(value_of, own)]
    op = trace.define(_name_of(body), frame.block, values)
    return trace, Function(op, tuple(frame.captured), isinstance(returned, Sequence))


def _name_of(body: Body) -> str:
    return re.sub(r"\W", "", getattr(body, "__name__", type(body).__name__), flags=re.ASCII)
