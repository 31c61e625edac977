"""The data flow from a module's variables to their uses."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue, Use

from ....dialects import graph
from ....dialects.exchange import HostLoadOp, HostStoreOp
from ....dialects.module import functions_of
from ....dialects.reference.interpreter import stored_value
from ....dialects.types import dtype_of, static_shape_of
from ....support.conventions.training import LOSS
from ....support.dtypes import Array
from ...analysis.calls import callee_name
from ...analysis.matching import origin_of
from ..autodiff.rules import has_gradient
from ..autodiff.stored import readbacks

_LOOKAHEAD = 6
"""The most ops through which a variable is followed."""


def final_uses(values: Iterable[SSAValue]) -> Iterator[Use]:
    """The uses of the values, after any views and casts."""
    pending = list(values)
    while pending:
        for use in pending.pop().uses:
            if isinstance(use.operation, graph.ViewOp | graph.CastOp):
                pending.append(use.operation.result)
            else:
                yield use


def other_operand(use: Use) -> SSAValue:
    return use.operation.operands[1 - use.index]


def long_axes(variable: graph.VariableOp) -> list[int]:
    """The variable's sizes that are over 1."""
    return [size for size in static_shape_of(variable.type) if size > 1]


def onwards(uses: Iterable[Use], passes: Callable[[Use], bool]) -> list[Use]:
    """The given uses, and those that follow through the ops for which `passes` holds."""
    found = front = list(uses)
    for _ in range(_LOOKAHEAD):
        front = list(final_uses({use.operation.results[0] for use in front if passes(use)}))
        found = found + front
    return found


def backwards(value: SSAValue, passes: Callable[[Operation], bool]) -> set[Operation]:
    """The op that makes the value, and those before it through the ops for which `passes` holds."""
    found, front = set[Operation](), {value}
    for _ in range(_LOOKAHEAD):
        ops = {op for value in front if isinstance(op := origin_of(value).owner, Operation)}
        found |= ops
        front = {operand for op in ops if passes(op) for operand in op.operands}
    return found


def _links(op: Operation, functions: Mapping[str, func.FuncOp]) -> Iterator[Sequence[SSAValue]]:
    """Each value that the op defines or passes on, followed by those that it comes from."""
    ends = [last.operands for r in op.regions if r.blocks and (last := r.block.last_op)]
    if isinstance(op, scf.ForOp):
        for target in (op.res, op.body.block.args[1:]):
            yield from zip(target, op.iter_args, ends[0], strict=True)
    elif isinstance(op, scf.WhileOp):
        yield from zip(op.before_region.block.args, op.arguments, ends[1], strict=True)
        for target in (op.res, op.after_region.block.args):
            yield from zip(target, ends[0][1:], strict=True)
    elif isinstance(op, scf.IfOp):
        yield from zip(op.results, *ends, strict=True)
    elif isinstance(op, func.CallOp) and (callee := functions.get(callee_name(op))):
        last = callee.body.block.last_op
        assert last is not None
        yield from zip(callee.args, op.arguments, strict=True)
        yield from zip(op.res, last.operands, strict=True)
    else:
        yield from ((result, *op.operands) for result in op.results)


def _closure(start: Iterable[SSAValue], edges: Mapping[SSAValue, list[SSAValue]]) -> set[SSAValue]:
    reached = set(start)
    pending = list(reached)
    while pending:
        new = set(edges.get(pending.pop(), ())) - reached
        reached |= new
        pending += new
    return reached


@dataclass(frozen=True)
class Uses:
    """The data flow of a module, as far as the choice of trainable variables needs it."""

    reads: Mapping[str, list[SSAValue]]
    """The results of the reads of each variable, by its symbol."""

    assigned: set[str]
    of_data: set[SSAValue]
    """The values that depend on an input."""

    of_layers: set[SSAValue]
    """The values that depend on a contraction or a lookup of data."""

    to_layers: set[SSAValue]
    """The floats on which a contraction depends."""

    differentiable: set[SSAValue]
    """The values that get a gradient from the loss, or from any output if there is no loss."""

    @staticmethod
    def of(module: ModuleOp) -> "Uses":
        functions = {function.sym_name.data: function for function in functions_of(module)}
        ops = list(module.walk())
        reads: dict[str, list[SSAValue]] = defaultdict(list)
        targets: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        origins: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        for op in ops:
            if isinstance(op, graph.ReadOp):
                reads[op.symbol].append(op.result)
            for target, *sources in _links(op, functions):
                if has_gradient(target):
                    origins[target] += sources
                for source in sources:
                    targets[source].append(target)
        for function in functions.values():
            for readback in readbacks(function.body.block):
                if has_gradient(readback.value):
                    origins[readback.value] += (write.value for write in readback.writes)
        stores = [op for op in ops if isinstance(op, HostStoreOp)]
        roots = [op for op in stores if op.stream_name == LOSS] or stores
        of_data = _closure((op.result for op in ops if isinstance(op, HostLoadOp)), targets)
        contractions = [op.result for op in ops if isinstance(op, graph.ContractionOp)]
        lookups = [
            op.result
            for op in ops
            if isinstance(op, graph.GatherOp) and op.operands[0] not in of_data
        ]
        return Uses(
            reads,
            {op.symbol for op in ops if isinstance(op, graph.AssignOp)},
            of_data,
            _closure(of_data.intersection(contractions + lookups), targets),
            _closure(contractions, origins),
            _closure((op.value for op in roots), origins),
        )

    def of_variable(self, variable: graph.VariableOp) -> list[Use]:
        return list(final_uses(self.reads.get(variable.sym_name.data, ())))

    def arrivals(self, variable: graph.VariableOp, past_lookups: bool = False) -> list[Use]:
        """The uses at which the variable, after any work on weights alone, meets data or a layer.

        With `past_lookups`, what is gathered from the variable counts as the variable.
        """

        def passes(use: Use) -> bool:
            op = use.operation
            if isinstance(op, graph.GatherOp):
                return past_lookups and use.index == 0
            is_layer = isinstance(op, graph.ContractionOp)
            return isinstance(op, graph.TensorOp) and not is_layer and op.result not in self.of_data

        return [use for use in onwards(self.of_variable(variable), passes) if not passes(use)]


def elements_at(
    variable: graph.VariableOp, positions: Sequence[range], bound: Mapping[str, Array]
) -> list[Array] | None:
    """The elements of the initial value in these row-major ranges, if they are cheap to read."""
    source, dtype = variable.source, dtype_of(variable.type)
    if isinstance(source, graph.FileAttr):
        if not source.data.is_raw:
            return None
        runs = [np.empty(len(run), dtype) for run in positions]
        for run, array in zip(positions, runs, strict=True):
            offset = source.data.offset + run.start * dtype.itemsize
            replace(source.data, offset=offset).read_into(array)
        return runs
    if isinstance(source, graph.LiteralAttr) or variable.variable_name in bound:
        whole = stored_value(variable, bound)
        return [whole.flat[run.start : run.stop] for run in positions]
    return None
