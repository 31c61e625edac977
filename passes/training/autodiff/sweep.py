"""The reverse sweep over a block, and over the loops and branches that it holds."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from xdsl.dialects import scf
from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import MemoryEffectKind, get_effects
from xdsl.utils.hints import isa

from ....dialects import graph
from ....dialects.exchange import HostLoadOp
from ....dialects.exchange.collectives import AllReduceOp
from ....dialects.graph.expr import Expr
from ....dialects.graph.marks import BACKWARD, KEEP, RECOMPUTE
from ....dialects.names import TENSOR_NAME, label_of
from ....dialects.plugins import missing_entry
from ....dialects.types import dtype_of, encoding_of, shape_of, tensor_type
from ....support.dims import Size
from ....support.dtypes import INT64, widened
from ...analysis.blocks import end_of, induction_values, inner_blocks, inputs_of
from ...utils.rewriting import emitter_at, emitter_for, erase_dead, inherit
from ...utils.slopes import has_slope
from .attention import attention_gradients
from .bounded_loops import MAX_GUARDED
from .gradients import Gradients
from .rules import RULES, has_gradient
from .site import Site


class Sweep:
    """A reverse sweep, which emits the gradients of some values at one insertion point.

    Each op emitted is marked `backward`, and inherits from the forward op `origin`. An op that
    cannot be differentiated is added to `missing`, and the sweep goes on to find the others.
    """

    def __init__(self, point: InsertPoint, origin: Operation, missing: list[str]):
        self.emit = emitter_at(point, self._stamp)
        self.gradients = Gradients(self.emit)
        self.origin, self.missing = origin, missing
        self.varied: set[SSAValue] = set()
        self._of_weights: set[SSAValue] = set()

    def _stamp(self, op: Operation) -> None:
        inherit(op, self.origin)
        for name in (TENSOR_NAME, graph.LOCATION, RECOMPUTE, KEEP):
            op.attributes.pop(name, None)
        op.attributes[BACKWARD] = UnitAttr()

    def seed(self, value: SSAValue, gradient: SSAValue) -> None:
        self.gradients.add(value, Expr(gradient, self.emit))

    def run(self, ops: Sequence[Operation], sources: Collection[SSAValue]) -> Iterator[SSAValue]:
        """Sweeps the ops, and yields each source among them as soon as its gradient is whole."""
        for op in self._backward_order(ops, sources):
            if not any(result in self.gradients for result in op.results):
                continue
            self.origin = op
            if op.results[0] in sources:
                yield op.results[0]
                continue
            if reason := _REGION_RULES.get(type(op), Sweep._apply_rule)(self, op):
                self.missing.append(f"{label_of(op)}: {reason}")
                for input in self.varied_inputs(op):
                    self.seed(input, self.gradients.take(input))

    def varied_inputs(self, op: Operation) -> list[SSAValue]:
        """The op's inputs that depend on a source, as activity analysis has found."""
        return [value for value in dict.fromkeys(inputs_of(op)) if value in self.varied]

    def _backward_order(
        self, ops: Sequence[Operation], sources: Collection[SSAValue]
    ) -> list[Operation]:
        """The ops that depend on a source, last first.

        Work on weights alone counts as done just before its first use, wherever it stands.
        """
        self.varied.update(sources)
        for op in ops:
            inputs = list(inputs_of(op))
            if not self.varied.isdisjoint(inputs):
                self.varied.update(filter(has_gradient, op.results))
            if not isinstance(op, HostLoadOp) and self._of_weights.issuperset(inputs):
                self._of_weights.update(op.results)
        times: dict[Operation, tuple[int, int]] = {}
        first_use: dict[object, int] = {}
        for index, op in reversed(list(enumerate(ops))):
            if not self.varied.isdisjoint(op.results):
                time = first_use.get(op, index) if op.results[0] in self._of_weights else index
                times[op] = (time, index)
                for input in inputs_of(op):
                    first_use[input.owner] = min(time, first_use.get(input.owner, time))
        return sorted(times, key=times.__getitem__, reverse=True)

    def _apply_rule(self, op: Operation) -> str | None:
        """Adds the op's contributions to its operands' gradients, or says why it cannot."""
        if type(op) not in RULES:
            return missing_entry(op, "gradient rule")
        if op.regions and op.regions[0].blocks:
            return f"{op.name} has an epilogue; differentiate before fusing"
        if any(map(encoding_of, op.operands)):
            return f"{op.name} has a packed operand; differentiate before packing"
        if isinstance(op, graph.CrossEntropyOp) and op.statistics:
            return f"the statistics of {op.name} have no gradient rule"
        assert isinstance(op, graph.TensorOp | AllReduceOp)
        g = Expr(self.gradients.take(op.result), self.emit)
        # A weight's gradient comes last, so that nothing reads the weight after it.
        operands = sorted(enumerate(op.operands), key=lambda item: item[1] in self._of_weights)
        for position, operand in operands:
            if operand in self.varied:
                self.gradients.add(operand, RULES[type(op)](op, Site(op, position, g)))
        return None

    def replay(
        self,
        forward: Block,
        into: Block,
        arguments: Mapping[SSAValue, SSAValue],
        seeds: Mapping[int, SSAValue],
        sources: Sequence[SSAValue],
    ) -> "Sweep":
        """Rematerializes a region's ops in another block, and sweeps them from what they yield."""
        inner, values = Sweep(InsertPoint.at_end(into), self.origin, self.missing), dict(arguments)
        *ops, terminator = forward.ops
        copies = [inner.emit.builder.insert(op.clone(values)) for op in ops if op.results]
        for position, gradient in seeds.items():
            yielded = terminator.operands[position]
            inner.seed(values.get(yielded, yielded), gradient)
        for _ in inner.run(copies, set(sources)):
            raise AssertionError("the sources of a region lie outside it")
        return inner


def _can_repeat(op: Operation) -> bool:
    if isinstance(op, graph.CheckOp):
        return True
    if blocks := inner_blocks(op):
        return all(_can_repeat(inner) for block in blocks for inner in block.ops)
    effects = get_effects(op)
    return effects is not None and all(effect.kind == MemoryEffectKind.READ for effect in effects)


def _branch(sweep: Sweep, op: scf.IfOp) -> str | None:
    """Differentiates a branch by one on the same condition, whose arms replay the forward arms."""
    if not _can_repeat(op):
        return "the branch has side effects"
    gradients, sources = sweep.gradients, sweep.varied_inputs(op)
    seeds = {y.index: gradients.take(y) for y in op.results if y in gradients}
    arms = Region(Block()), Region(Block())
    for forward, arm in zip(op.regions, arms, strict=True):
        inner = sweep.replay(forward.block, arm.block, {}, seeds, sources)
        arm.block.add_op(scf.YieldOp(*map(inner.gradients.take, sources)))
        erase_dead(arm.block.ops)
    types = [_gradient_type(source) for source in sources]
    backward = sweep.emit.builder.insert(scf.IfOp(op.cond, types, *arms))
    for source, gradient in zip(sources, backward.results, strict=True):
        sweep.seed(source, gradient)
    return None


def _gradient_type(value: SSAValue) -> TensorType:
    return tensor_type(shape_of(value), widened(dtype_of(value)))


def _loop(sweep: Sweep, op: scf.ForOp) -> str | None:
    """Differentiates a loop by one that counts down, and replays each trip from a tape.

    The new loop carries the trip's number, the gradients of the carried values, and the sums of the
    gradients of the values that the body takes from around it.
    """
    values, forward, emit = induction_values(op), op.body.block, sweep.emit
    index, *carried = forward.args
    if values is None:
        return "the loop's count is not fixed"
    if index.first_use or not all(isa(value.type, TensorType) for value in carried):
        return "the loop's body reads an index; carry a tensor that counts instead"
    if not _can_repeat(op):
        return "the loop has side effects"
    real = [position for position, value in enumerate(carried) if has_gradient(value)]
    used = (value for inner in forward.ops for value in sweep.varied_inputs(inner))
    shared = list(dict.fromkeys(used))
    initial = [sweep.gradients.take(value) for value in (*(op.res[i] for i in real), *shared)]
    if (count := values.size) != 0:
        initial = _count_down(
            sweep, op, count, real, shared, [emit.constant(count, INT64), *initial]
        )
    for value, gradient in zip((*(op.iter_args[i] for i in real), *shared), initial, strict=True):
        sweep.seed(value, gradient)
    return None


def _count_down(
    sweep: Sweep,
    op: scf.ForOp,
    count: Size,
    real: Sequence[int],
    shared: Sequence[SSAValue],
    initial: Sequence[SSAValue],
) -> list[SSAValue]:
    """Emits the backward loop, and gives the gradients that it ends with."""
    index, *carried = op.body.block.args
    body = Block(arg_types=[index.type, *(value.type for value in initial)])
    _, remaining, *gradients = body.args
    # These stand for the carried values until it is known which of them the gradients read.
    stand_ins = Block(arg_types=[value.type for value in carried]).args
    sources = [*(stand_ins[position] for position in real), *shared]
    arguments: dict[SSAValue, SSAValue] = dict(zip(carried, stand_ins, strict=True))
    seeds = dict(zip(real, gradients, strict=False))
    inner = sweep.replay(op.body.block, body, arguments, seeds, sources)
    for value, so_far in zip(shared, gradients[len(real) :], strict=True):
        inner.seed(value, so_far)
    results = [inner.gradients.take(source) for source in sources]
    terminator = scf.YieldOp(remaining, *results)
    body.add_op(terminator)
    erase_dead(body.ops)
    start = Sweep(InsertPoint.at_start(body), op, sweep.missing).emit
    trip = terminator.operands[0] = (Expr(remaining, start) - 1).value
    backward = sweep.emit.builder.insert(scf.ForOp(op.lb, op.ub, op.step, initial, body))
    needed = [stand_in for stand_in in stand_ins if stand_in.first_use]
    tapes = _record(op, count, [carried[stand_in.index] for stand_in in needed])
    for stand_in, tape in zip(needed, tapes, strict=True):
        stand_in.replace_all_uses_with(start(graph.GatherOp(tape, [trip], 0)))
    return list(backward.res[1:])


def _record(op: scf.ForOp, count: Size, carried: Sequence[SSAValue]) -> Sequence[SSAValue]:
    """Makes the loop also return a tape for each of these values: what every trip began with."""
    if not carried:
        return []
    body, terminator = op.body.block, op.body.block.last_op
    assert terminator is not None
    before, inside = emitter_for(op), emitter_for(op, end_of(body))
    blank = [before.constant(0, dtype_of(value), (count, *shape_of(value))) for value in carried]
    initial = [before.constant(0, INT64), *blank]
    trip, *tapes = (body.insert_arg(value.type, len(body.args)) for value in initial)
    written = [
        inside(graph.ScatterOp(graph.Combiner.REPLACE, value, tape, [trip], 0))
        for value, tape in zip(carried, tapes, strict=True)
    ]
    terminator.operands = [*terminator.operands, (Expr(trip, inside) + 1).value, *written]
    region = Rewriter.move_region_contents_to_new_regions(op.body)
    recording = scf.ForOp(op.lb, op.ub, op.step, [*op.iter_args, *initial], region)
    recording.attributes, recording.location = op.attributes, op.location
    Rewriter.replace_op(op, recording, recording.res[: len(op.res)])
    return recording.res[len(op.res) + 1 :]


def _unbounded_loop(_sweep: Sweep, _op: scf.WhileOp) -> str:
    """The refusal of a conditional loop that `GuardTrips` has left, whose tape has no length."""
    return f"the loop needs a known trip count of at most {MAX_GUARDED:,}"


def _attention(sweep: Sweep, op: graph.AttentionOp) -> str | None:
    """Differentiates attention by one op, which gives the gradients of all three factors."""
    if op.statistics:
        return f"the statistics of {op.name} have no gradient rule"
    if not sweep.varied.isdisjoint(op.extras):
        return f"the extra operands of {op.name} have no gradient rule"
    if op.scores is not None and not has_slope(op.scores):
        return f"the body of {op.name} has no gradient rule"
    parts = attention_gradients(op, Expr(sweep.gradients.take(op.result), sweep.emit))
    for factor, gradient in zip(op.operands, parts, strict=False):
        if factor in sweep.varied:
            sweep.gradients.add(factor, gradient)
    return None


_REGION_RULES: dict[type[Operation], Callable[[Sweep, Any], str | None]] = {
    graph.AttentionOp: _attention,
    scf.IfOp: _branch,
    scf.ForOp: _loop,
    scf.WhileOp: _unbounded_loop,
}
"""The rules for ops with regions. Each returns None, or why it cannot differentiate the op."""
