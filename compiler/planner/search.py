"""The search for the fastest plan that fits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from math import inf

from ...dialects import exchange
from ...dialects.types import bytes_of, most_elements_of, shape_of
from ...passes.analysis.blocks import entry_block
from ...passes.analysis.variables import appended_symbols, variables_of
from ...passes.batch_serialization.serialize import SerializeStepPass
from ...passes.streaming.by_budget.caches import layer_caches
from ...passes.streaming.by_budget.sink_weights import SinkWeightsPass
from ...passes.training.recompute import RecomputePass
from ...protocol.optimizers import SGD
from ...protocol.options import locations_of
from ...support.costs import FLOP_RATE, disk_seconds
from ...support.dims import upper
from ...support.errors import DoesNotFit
from ...support.plan import Plan
from .candidates import CandidateCompiler
from .estimate import CostEstimate

_PIECES_IN_MEMORY = {False: 24, True: 48}
"""How many pieces the capacity should hold, by whether the program trains. An update needs 7."""

_PIECES_IN_FLIGHT = {False: 2, True: 6}
_MOST_PIECES = {False: 1024, True: 256}
"""The most pieces in all the weights. Each takes a few ops to use, and about sixty to train."""

_LARGEST_PIECE = 1 << 23
_SMALLEST_PIECE = 1 << 14
_MOST_MICRO_BATCHES = 4096
_MOST_UNROLLED_OPS = 4000
_MOST_ESTIMATES, _CORRECTIONS = 2, 4
_WORTH_ANOTHER_TRY = 0.03
"""The share of the capacity that is too large to leave unused while variables are on disk."""

_NEGLIGIBLE = 0.01
"""The share of a step's time that is not worth another estimate or trial."""

_SURE = 2
"""The multiple of the least scratch memory that no fragmentation exceeds."""

_COST_OF_FIXING = 1.5
"""The speed-up for which micro-batches are worth a program for each size of an open batch."""


class Planner:
    """The search: it estimates, has the allocator confirm, and corrects itself by the excess.

    Open sizes count at their upper bounds. Only the choice of micro-batches raises `Undecided`, for
    the batch size.
    """

    def __init__(self, candidates: CandidateCompiler):
        self._candidates, self._options = candidates, candidates.request.options
        training = candidates.request.training
        self._optimizer = training and training.optimizer
        self._trains = self._optimizer is not None
        variables, caches = variables_of(candidates.start), appended_symbols(candidates.start)
        self._weights = [op for name, op in variables.items() if not (op.remote or name in caches)]
        self._cache_bytes = sum(bytes_of(variables[name].type) for name in caches)
        layers = layer_caches(block, variables) if (block := entry_block(candidates.start)) else ()
        movable = sum(bytes_of(op.type) for layer in layers for op in layer.variables)
        self._fixed_cache_bytes = self._cache_bytes - movable
        """The size of the parts of a decoder's cache that stay in memory under any plan."""

    def plan(self, capacity: int, recorded: Plan | None = None) -> Plan | None:
        """A plan that fits, or None if the program fits as it is or is past the planned passes."""
        candidates = self._candidates
        if self._is_past_planning:
            return None
        if recorded and candidates.peak(recorded) <= capacity:
            return recorded
        if self._may_fit(capacity) and candidates.peak(None) <= capacity:
            return None
        usable = capacity - self._fixed_bytes
        promising = (s for s in self._estimates(usable) if s.seconds(usable) < inf)
        for estimate in islice(promising, _MOST_ESTIMATES):
            if plan := self._confirmed(estimate, capacity):
                return plan
        return self._last_resort(capacity)

    def sure_estimate(self, capacity: int) -> CostEstimate | None:
        """The first estimate, if a plan is needed and has so much room that one is sure to fit."""
        usable = capacity - self._fixed_bytes
        if self._is_past_planning or usable <= 0 or self._may_fit(capacity):
            return None
        estimate = self._candidates.estimate(self._first_plans(usable)[0], usable // 8)
        needed = _SURE * estimate.scratch.least + estimate.plan.resident
        return estimate if needed <= usable and not self._options.locations else None

    def smallest_piece(self, capacity: int) -> int:
        """The elements of the smallest pieces that are tried before the last resort."""
        return self._in_pieces_of(capacity // 16 // _PIECES_IN_MEMORY[self._trains]).piece

    def _last_resort(self, capacity: int) -> Plan:
        """The tightest plan. It ignores the capacity, so what it needs is sure to work."""
        estimates = [*map(self._candidates.estimate, self._tightest())]
        estimate, whole = min(estimates, key=lambda s: s.scratch.least), estimates[0]
        if self._fixes_batch(estimate.plan) and self._candidates.peak(whole.plan) <= capacity:
            estimate = whole
        needs = self._candidates.requirements(estimate.plan)
        if (peak := self._candidates.peak(estimate.plan)) > capacity:
            name, size, *_ = needs.largest
            is_stored = 2 * size > needs.scratch or not estimate.scratch.tensor
            raise DoesNotFit(peak, name if is_stored else estimate.scratch.tensor)
        return self._confirmed(estimate, capacity) or estimate.plan

    def _may_fit(self, capacity: int) -> bool:
        """Whether the program may fit without a plan, so that a compilation is worth its time."""
        if not locations_of(self._options).are_default:
            return True
        copies = 3 if self._optimizer and not isinstance(self._optimizer, SGD) else 1
        state = sum(bytes_of(op.type) * (copies if op.trainable else 1) for op in self._weights)
        return state <= 1.25 * (capacity - self._cache_bytes)

    @property
    def _is_past_planning(self) -> bool:
        candidates = self._candidates
        return not (entry_block(candidates.start) and candidates.applies(SinkWeightsPass, Plan()))

    @cached_property
    def _fixed_bytes(self) -> int:
        """What no plan moves: the inputs and outputs, and any cache that cannot go to disk."""
        ops = (op for op in self._candidates.start.walk() if isinstance(op, exchange.HostStreamOp))
        streams = {op.resource: value for op in ops for value in (*op.operands, *op.results)}
        return sum(map(bytes_of, streams.values())) + self._fixed_cache_bytes

    @property
    def _least_piece(self) -> int:
        elements = sum(most_elements_of(op.type) for op in self._weights)
        return max(elements // _MOST_PIECES[self._trains], _SMALLEST_PIECE)

    def _in_pieces_of(self, elements: int) -> Plan:
        piece = max(min(elements, _LARGEST_PIECE), self._least_piece)
        largest = max((most_elements_of(op.type) for op in self._weights), default=piece)
        window = 4 * min(piece, max(largest, piece // 4)) * _PIECES_IN_FLIGHT[self._trains]
        recompute = "cheap" if self._may_recompute else "none"
        return Plan(
            self._options.micro_batches or 1, recompute=recompute, piece=piece, window=window
        )

    @property
    def _may_recompute(self) -> bool:
        is_open = self._trains and self._options.recompute is None
        return is_open and self._candidates.applies(RecomputePass, Plan(recompute="cheap"))

    @property
    def _batch(self) -> int:
        """The most micro-batches that the planner may choose."""
        is_open = self._options.micro_batches is None
        if not (is_open and self._candidates.applies(SerializeStepPass, Plan(2, loops=True))):
            return 1
        return min(upper(self._candidates.batch), _MOST_MICRO_BATCHES)

    def _fixes_batch(self, plan: Plan) -> bool:
        """Whether the plan, and not the user, asks for micro-batches of an open batch."""
        is_chosen = plan.micro_batches > 1 and self._options.micro_batches is None
        return is_chosen and not isinstance(self._candidates.batch, int)

    def _estimates(self, capacity: int) -> Iterator[CostEstimate]:
        """The candidates: the fastest first, and then the same with smaller pieces."""

        def cost(estimate: CostEstimate) -> float:
            factor = _COST_OF_FIXING if self._fixes_batch(estimate.plan) else 1
            return estimate.seconds(capacity) * factor

        estimated = partial(self._candidates.estimate, room=capacity // 8)
        for plan in self._first_plans(capacity) if capacity > 0 else ():
            estimates = [plain := estimated(plan)]
            counts = {min(1 << n, self._batch) for n in range(1, self._batch.bit_length() + 1)}
            guesses = (plain.in_a_loop(count, self._trains) for count in sorted(counts - {1}))
            guess = min(guesses, key=cost, default=plain)
            if cost(guess) < cost(plain):
                estimates.append(estimated(guess.plan))
            free = (estimate for estimate in estimates if not self._fixes_batch(estimate.plan))
            spilled = min(estimate.spilled(capacity) for estimate in free)
            # The forward pass is a third of a step.
            if self._may_recompute and disk_seconds(spilled, spilled) > plain.flops / FLOP_RATE / 4:
                estimates.append(estimated(replace(plan, recompute="segments")))
            best = min(estimates, key=cost)
            guess = best.deferred()
            if cost(guess) < cost(best) * (1 - _NEGLIGIBLE):
                estimates.append(estimated(guess.plan))
            yield from sorted(estimates, key=cost)

    def _first_plans(self, capacity: int) -> list[Plan]:
        """The plan with pieces that suit the capacity, and one with smaller ones if it can."""
        wanted = capacity // 4 // _PIECES_IN_MEMORY[self._trains]
        winograd = self._has_room_for_winograd(capacity)
        return [
            *{replace(self._in_pieces_of(wanted // n), winograd=winograd): None for n in (1, 4)}
        ]

    def _has_room_for_winograd(self, capacity: int) -> bool:
        """Whether Winograd's larger kernels fit without a transfer. Trained ones grow in turn."""
        kernels = [op for op in self._weights if shape_of(op.type)[2:] == (3, 3)]
        frozen = sum(bytes_of(op.type) for op in kernels if op.frozen)
        largest = max((bytes_of(op.type) for op in kernels), default=0)
        return (
            sum(bytes_of(op.type) for op in self._weights) + 3 * frozen + 4 * largest
            <= capacity / 2
        )

    def _tightest(self) -> Iterator[Plan]:
        """The plans of which one needs the least memory, whatever the capacity."""
        yield (plan := replace(self._in_pieces_of(0), window=0))
        if (batch := self._batch) > 1:
            yield replace(plan, micro_batches=batch, loops=True)
            ops = sum(1 for _ in self._candidates.start.walk())
            # Outside a loop, the running sums of the gradients can spill.
            if self._trains and (count := min(batch, _MOST_UNROLLED_OPS // ops)) > 1:
                yield replace(plan, micro_batches=count)

    def _confirmed(self, estimate: CostEstimate, capacity: int) -> Plan | None:
        """The estimate's plan, corrected until the allocator finds that it fits, or else None."""
        usable = capacity - self._fixed_bytes
        plan = estimate.shared_out(usable)
        # With the estimate's own variables in memory, the trial goes on from its module.
        lean = replace(plan, resident=estimate.plan.resident)
        if plan.window and estimate.gain(lean, plan, usable) < _NEGLIGIBLE:
            plan = lean
        for attempt in range(_CORRECTIONS):
            needs = self._candidates.requirements(plan)
            variables = needs.variables - self._fixed_cache_bytes
            if (excess := self._candidates.peak(plan) - capacity) <= 0:
                fuller = replace(plan, resident=min(plan.resident, variables) - excess)
                unused = estimate.kept(fuller) - estimate.kept(plan)
                is_full = unused < _WORTH_ANOTHER_TRY * capacity
                if attempt or is_full or estimate.gain(plan, fuller, usable) < _NEGLIGIBLE:
                    return plan
                return fuller if self._candidates.peak(fuller) <= capacity else plan
            if plan.scratch <= estimate.scratch.least and attempt:
                break
            plan = estimate.tightened(plan, variables, excess + (capacity >> 7 << attempt))
        return None
