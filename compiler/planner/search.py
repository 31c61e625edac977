"""The search for the fastest plan that fits."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from math import inf

from ...dialects import exchange
from ...dialects.types import bytes_of, shape_of, size_of
from ...passes.analysis.batches import batched_inputs
from ...passes.analysis.blocks import entry_block
from ...passes.analysis.variables import variables_of
from ...passes.batch_serialization.serialize import SerializeStepPass
from ...passes.streaming.by_budget.sink_weights import SinkWeightsPass
from ...passes.training.recompute import RecomputePass
from ...protocol.options import Options, locations_of
from ...support.costs import FLOP_RATE, disk_seconds
from ...support.errors import DoesNotFit
from ...support.plan import Plan
from ..pipeline import Training
from .sketch import Sketch
from .trials import Trials, block_of

_PIECES_IN_ROOM = {False: 24, True: 48}
"""By whether the program trains. An update has seven pieces in hand."""

_PIECES_UNDER_WAY = {False: 2, True: 6}
_MOST_PIECES = {False: 1024, True: 256}
"""In all the weights. Each takes a few ops to use, and about sixty to train."""

_LARGEST_PIECE = 1 << 23
_SMALLEST_PIECE = 1 << 14
_MOST_MICRO_BATCHES = 4096
_MOST_UNROLLED_OPS = 4000
_MOST_SKETCHES, _CORRECTIONS = 2, 4
_WORTH_ANOTHER_TRY = 0.03
"""So large a share of the room is not left unused while variables are on disk."""


class Planner:
    """It estimates, has the allocator confirm, and corrects itself by what that finds."""

    def __init__(self, trials: Trials, options: Options, training: Training | None):
        self._trials, self._options = trials, options
        self._optimizer = training and training.optimizer
        self._trains = self._optimizer is not None
        self._weights = [op for op in variables_of(trials.start).values() if not op.remote]

    def plan(self, room: int, recorded: Plan | None = None) -> Plan | None:
        """None if the program fits as it is, or is past the passes that a plan steers."""
        trials = self._trials
        if entry_block(trials.start) is None or not trials.can(SinkWeightsPass, Plan()):
            return None
        if recorded and trials.footprint(recorded).total <= room:
            return recorded
        if self._may_fit(room) and trials.footprint(None).total <= room:
            return None
        usable = room - self._stream_bytes
        promising = (s for s in self._sketches(usable) if s.seconds(usable) < inf)
        for sketch in islice(promising, _MOST_SKETCHES):
            if plan := self._settled(sketch, room):
                return plan
        return self._last_resort(room)

    def _last_resort(self, room: int) -> Plan:
        """The tightest plan does not depend on the room, so what it needs is sure to work."""
        sketch = min(map(self._trials.sketch, self._tightest()), key=lambda s: s.need.least)
        footprint = self._trials.footprint(sketch.plan)
        if footprint.total > room:
            size, name = footprint.largest
            is_stored = 2 * size > footprint.scratch or not sketch.need.tensor
            raise DoesNotFit(footprint.total, name if is_stored else sketch.need.tensor)
        return self._settled(sketch, room) or sketch.plan

    def _may_fit(self, room: int) -> bool:
        """Whether it is worth a compilation to find out."""
        if not locations_of(self._options).are_default:
            return True
        copies = 3 if self._optimizer and self._optimizer.optimizer != "sgd" else 1
        state = sum(bytes_of(op.type) * (copies if op.trainable else 1) for op in self._weights)
        return state <= 1.25 * room

    @property
    def _stream_bytes(self) -> int:
        ops = (op for op in self._trials.start.walk() if isinstance(op, exchange.HostStreamOp))
        streams = {op.resource: value for op in ops for value in (*op.operands, *op.results)}
        return sum(map(bytes_of, streams.values()))

    @property
    def _least_piece(self) -> int:
        elements = sum(size_of(op.type) for op in self._weights)
        return max(elements // _MOST_PIECES[self._trains], _SMALLEST_PIECE)

    def _in_pieces_of(self, elements: int) -> Plan:
        piece = max(min(elements, _LARGEST_PIECE), self._least_piece)
        largest = max((size_of(op.type) for op in self._weights), default=piece)
        window = 4 * min(piece, max(largest, piece // 4)) * _PIECES_UNDER_WAY[self._trains]
        recompute = "cheap" if self._may_recompute else "none"
        return Plan(
            self._options.micro_batches or 1, recompute=recompute, piece=piece, window=window
        )

    @property
    def _may_recompute(self) -> bool:
        is_open = self._trains and self._options.recompute is None
        return is_open and self._trials.can(RecomputePass, Plan(recompute="cheap"))

    @property
    def _batch(self) -> int:
        """The most micro-batches that the planner may choose."""
        inputs = batched_inputs(block_of(self._trials.start))
        is_open = self._options.micro_batches is None
        if not (inputs and is_open and self._trials.can(SerializeStepPass, Plan(2, loops=True))):
            return 1
        return min(next(shape_of(x)[axis] for x, axis in inputs.items()), _MOST_MICRO_BATCHES)

    def _sketches(self, room: int) -> Iterator[Sketch]:
        """The fastest first, and then with smaller pieces."""
        wanted = room // 4 // _PIECES_IN_ROOM[self._trains]
        for plan in dict.fromkeys(self._in_pieces_of(wanted // n) for n in (1, 4)):
            if room <= 0:
                return
            plan = replace(plan, winograd=self._has_room_for_winograd(room))
            sketches = [plain := self._trials.sketch(plan)]
            counts = {min(1 << n, self._batch) for n in range(1, self._batch.bit_length() + 1)}
            guesses = (plain.in_a_loop(count, self._trains) for count in sorted(counts - {1}))
            guess = min(guesses, key=lambda guess: guess.seconds(room), default=plain)
            if guess.seconds(room) < plain.seconds(room):
                sketches.append(self._trials.sketch(guess.plan))
            spilled = min(sketch.spilled(room) for sketch in sketches)
            # The forward pass is a third of a step.
            if self._may_recompute and disk_seconds(spilled, spilled) > plain.flops / FLOP_RATE / 4:
                sketches.append(self._trials.sketch(replace(plan, recompute="segments")))
            yield from sorted(sketches, key=lambda sketch: sketch.seconds(room))

    def _has_room_for_winograd(self, room: int) -> bool:
        """Its larger kernels are not worth a transfer. Those that train grow one at a time."""
        kernels = [op for op in self._weights if shape_of(op.type)[2:] == (3, 3)]
        frozen = sum(bytes_of(op.type) for op in kernels if op.frozen)
        largest = max((bytes_of(op.type) for op in kernels), default=0)
        return sum(bytes_of(op.type) for op in self._weights) + 3 * frozen + 4 * largest <= room / 2

    def _tightest(self) -> Iterator[Plan]:
        """One of these needs the least memory, whatever the room."""
        yield (plan := replace(self._in_pieces_of(0), window=0))
        if (batch := self._batch) > 1:
            yield replace(plan, micro_batches=batch, loops=True)
            ops = sum(1 for _ in self._trials.start.walk())
            # Outside a loop, the running sums of the gradients can spill.
            if self._trains and (count := min(batch, _MOST_UNROLLED_OPS // ops)) > 1:
                yield replace(plan, micro_batches=count)

    def _settled(self, sketch: Sketch, room: int) -> Plan | None:
        usable = room - self._stream_bytes
        plan = sketch.shared_out(usable)
        for attempt in range(_CORRECTIONS):
            footprint = self._trials.footprint(plan)
            if (excess := footprint.total - room) <= 0:
                fuller = replace(plan, resident=min(plan.resident, footprint.variables) - excess)
                if attempt or sketch.kept(fuller) - sketch.kept(plan) < _WORTH_ANOTHER_TRY * room:
                    return plan
                return fuller if self._trials.footprint(fuller).total <= room else plan
            if plan.scratch <= sketch.need.least and attempt:
                break
            plan = sketch.tightened(plan, footprint.variables, excess + (room >> 8 << attempt))
        return None
