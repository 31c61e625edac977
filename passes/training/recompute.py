"""Rematerialization (gradient checkpointing): computing activations again, to save memory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import sqrt

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import is_side_effect_free
from xdsl.utils.hints import isa

from ...dialects.diagnostics import warn
from ...dialects.exchange import HostLoadOp
from ...dialects.graph import (
    LOCATION,
    ElementwiseOp,
    NormalizeOp,
    RandomOp,
    TensorOp,
    ViewOp,
    micro_batch_of,
    placement_of,
)
from ...dialects.graph.marks import BACKWARD, KEEP, RECOMPUTE, RECOMPUTED
from ...dialects.names import TENSOR_NAME, label_of
from ...dialects.syntax import integer
from ...dialects.types import bytes_of
from ..analysis.blocks import inputs_of, main_block
from ..base import Pass
from ..needs import BEFORE_UPDATES, GRADIENTS, NOT_RECOMPUTED, PROGRAM

_CHEAP = ElementwiseOp | ViewOp | NormalizeOp | RandomOp
_MAX_SOURCES = 2


@dataclass(frozen=True)
class RecomputePass(Pass):
    """Afterwards, of the n activations that gradients read, only about sqrt(n) sets stay alive.

    The forward ops are cut into segments where the fewest bytes cross. What crosses a cut is kept,
    and so is the last segment. The rest is rematerialized just before its first backward use, by
    copies marked `recomputed`; the mark keeps CSE from merging them with the originals.

    With phases, those are the segments: a phase's gradients compute again all that it made.

    With `cheap`, no product is repeated: only the elementwise work and the normalisations whose
    operands are kept anyway.

    An op marked `recompute` is always rematerialized, and one marked `keep` never is; both marks
    are then removed. With `only-marked`, no other op is.
    """

    name = "graph-recompute"
    needs = (*PROGRAM, NOT_RECOMPUTED, GRADIENTS, BEFORE_UPDATES)

    cheap: bool = False
    only_marked: bool = False

    def rewrite(self, module: ModuleOp) -> None:
        ops = list(main_block(module).ops)
        backward = [op for op in ops if BACKWARD in op.attributes]
        forward = [op for op in ops if BACKWARD not in op.attributes]
        marked, kept = _take_marks(forward, RECOMPUTE), _take_marks(forward, KEEP)
        phases = {placement_of(op).phase for op in forward}
        if not self.cheap and phases - {None}:
            last = max(phase or 0 for phase in phases)
            early = [op for op in forward if (placement_of(op).phase or 0) < last]
            chosen = marked if self.only_marked else marked | {*filter(_is_work, early)}
            _recompute_phases(chosen - kept, backward)
            return
        read = {value for op in backward for value in inputs_of(op)}
        segments = {op.results[0]: 0 for op in marked}
        # Micro-batches are cut one by one, so that they stay alike. What they share is kept.
        numbers = {micro_batch_of(op) for op in forward} - {None} or {None}
        for number in () if self.only_marked else numbers:
            own = [op for op in forward if micro_batch_of(op) in (None, number)]
            segments |= _cheap_values(own, read) if self.cheap else _segments(own, read, number)
        segments = {value: number for value, number in segments.items() if value.owner not in kept}
        copies: dict[SSAValue, SSAValue] = {}
        for op in backward:
            _copy_before(op, segments, copies)


def _is_work(op: Operation) -> bool:
    return isinstance(op, TensorOp) and bool(op.operands) and is_side_effect_free(op)


def _take_marks(forward: Sequence[Operation], mark: str) -> set[Operation]:
    """Removes a mark from all ops, and gives those that had it and can be repeated."""
    marked = {op for op in forward if mark in op.attributes and _is_work(op)}
    for op in forward:
        for inner in op.walk():
            inner.attributes.pop(mark, None)
    return marked


def _segments(
    forward: Sequence[Operation], read: set[SSAValue], micro_batch: int | None
) -> dict[SSAValue, int]:
    """The segment of each value that is not kept."""
    live_ranges = _activation_live_ranges(forward)
    cuts = _narrow_cuts(live_ranges, read.intersection(live_ranges), len(forward))
    return {
        result: number
        for number, (start, stop) in enumerate(pairwise([0, *cuts]))
        for op in forward[start:stop]
        if isinstance(op, TensorOp) and is_side_effect_free(op)
        if micro_batch_of(op) == micro_batch
        if (result := op.result) in live_ranges and live_ranges[result].stop <= stop
    }


def _cheap_values(forward: Sequence[Operation], read: set[SSAValue]) -> dict[SSAValue, int]:
    """The values that a few cheap ops make from a few kept ones, all in segment 0."""
    live_ranges, roots = _activation_live_ranges(forward), dict[SSAValue, SSAValue]()
    for op in forward:
        if isinstance(op, ViewOp):
            roots[op.result] = roots.get(op.input, op.input)
    kept = {roots.get(value, value) for value in read}
    sources: dict[SSAValue, set[SSAValue]] = {}
    cheap: dict[SSAValue, int] = {}
    for op in forward:
        if not op.results or (result := op.results[0]) not in live_ranges:
            continue
        operands = [x for x in op.operands if x in live_ranges]
        if isinstance(op, _CHEAP) and all(x in sources for x in operands):
            needed = set[SSAValue]().union(*(sources[x] for x in operands))
            large = [x for x in needed if 2 * bytes_of(x) > bytes_of(result)]
            if len(large) <= _MAX_SOURCES and LOCATION not in op.attributes:
                sources[result], cheap[result] = set(large), 0
                continue
        if result in kept or isinstance(op, HostLoadOp):
            sources[result] = {result}
    return cheap


def _recompute_phases(chosen: set[Operation], backward: Sequence[Operation]) -> None:
    """Makes each phase rematerialize its chosen forward ops for its own gradients."""
    made_in: dict[int | None, dict[SSAValue, int]] = defaultdict(dict)
    for op in chosen:
        if (phase := placement_of(op).phase) is not None:
            made_in[phase][op.results[0]] = phase
    copies: dict[int | None, dict[SSAValue, SSAValue]] = defaultdict(dict)
    for op in backward:
        phase = placement_of(op).phase
        _copy_before(op, made_in[phase], copies[phase])


def _activation_live_ranges(forward: Sequence[Operation]) -> dict[SSAValue, range]:
    """The forward live range of each tensor that varies with the data."""
    live_ranges: dict[SSAValue, range] = {}
    for position, op in enumerate(forward):
        inputs = [value for value in inputs_of(op) if value in live_ranges]
        for value in inputs:
            live_ranges[value] = range(live_ranges[value].start, position + 1)
        if inputs or isinstance(op, HostLoadOp | RandomOp):
            tensors = (result for result in op.results if isa(result.type, TensorType))
            live_ranges.update(dict.fromkeys(tensors, range(position, position + 1)))
    return live_ranges


def _narrow_cuts(
    live_ranges: dict[SSAValue, range], saved: set[SSAValue], length: int
) -> list[int]:
    """The positions of about sqrt(n) cuts: near even spacing, where the fewest bytes are live."""
    changes = [0] * (length + 1)
    for value, live_range in live_ranges.items():
        changes[live_range.start + 1] += bytes_of(value)
        changes[live_range.stop] -= bytes_of(value)
    widths = list(accumulate(changes))
    births = sorted(live_ranges[value].start for value in saved)
    count = round(sqrt(len(births)))

    def after(share: float) -> int:
        return births[int(share * len(births) / count) - 1] + 1

    def narrowest(share: int) -> int:
        near, even = range(after(share - 0.5), after(share + 0.5)), after(share)
        return min(near, key=lambda at: (widths[at], abs(at - even)), default=even)

    return [narrowest(share) for share in range(1, count)]


def _copy_before(
    user: Operation, segments: dict[SSAValue, int], copies: dict[SSAValue, SSAValue]
) -> None:
    """Rematerializes, just before the user, the values that it reads and that are not kept.

    It reuses the copies that `copies` has, and adds the new ones to it.
    """
    pending = [value for value in inputs_of(user) if value in segments][::-1]
    while pending:
        value = pending[-1]
        op = value.owner
        assert isinstance(op, Operation)
        if lacking := [x for x in op.operands if x in segments and x not in copies]:
            pending += lacking[::-1]
        elif pending.pop() not in copies:
            copy = op.clone(copies)
            copy.attributes.pop(TENSOR_NAME, None)
            if copy.attributes.pop(LOCATION, None):
                message = f"{label_of(op)} is recomputed, so gradients do not use its location"
                warn(message, op)
            copy.attributes[RECOMPUTED] = integer(segments[value])
            Rewriter.insert_op(copy, InsertPoint.before(user))
    for op in user.walk():
        op.operands = [copies.get(operand, operand) for operand in op.operands]
