"""Where each result is written, so that what follows needs no copy.

A result goes straight into the output, variable or concatenation that it ends up in, seen
backwards through any transposes and reshapes on the way. Failing that, an in-place op takes the
buffer of its operand.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ...dialects import exchange, graph, tile
from ...dialects.interfaces import StreamResource
from ...dialects.strided import Layout
from ...dialects.transfers import LoadOp, MultiOp
from ...dialects.types import dtype_of, shape_of, size_of
from ...passes.analysis import Liveness, VariableHazards
from .buffers import Buffer, StepBuilder, inverse
from .series import Series, completed

_LOOKAHEAD = 12
"""How many views and concatenations are followed. Past that, a copy does the work."""

_Leaving = exchange.HostStoreOp | func.ReturnOp


@dataclass(frozen=True)
class Request:
    """What a producer can write to."""

    producer: Operation
    reads: Sequence[Buffer]
    """All that it reads, apart from `reads_in_step`."""

    reads_in_step: Sequence[Buffer] = ()
    """What it reads just where it writes, and so may overwrite."""

    spare: Buffer | None = None
    """The operand that it is to overwrite, if it works in place."""

    def accepts(self, home: Buffer) -> bool:
        return not any(map(home.overlaps, self.reads)) and all(
            home == read or not home.overlaps(read) for read in self.reads_in_step
        )


def _final_forms(ops: Sequence[Operation]) -> dict[SSAValue, SSAValue]:
    """The outputs and results that values become through nothing but scatters in place."""
    forms: dict[SSAValue, SSAValue] = {}
    for op in reversed(ops):
        if isinstance(op, graph.ScatterOp) and op.inplace is not None and op.input.has_one_use():
            users = (use.operation for use in op.result.uses)
            if op.result in forms or all(isinstance(user, _Leaving) for user in users):
                forms[op.input] = forms.get(op.result, op.result)
    return forms


class Homes:
    """Chooses the buffers for the results of one function."""

    def __init__(
        self,
        liveness: Liveness,
        hazards: VariableHazards,
        outputs: dict[StreamResource, Buffer],
        results: Sequence[Buffer],
        series: Series,
    ):
        """`outputs` holds the streams that are stored just once."""
        self._liveness, self._hazards = liveness, hazards
        self._outputs, self._results, self._series = outputs, results, series
        self._concatenations: dict[SSAValue, Buffer] = {}
        self._shared: set[SSAValue] = set()
        """The memory of concatenations, in which their parts may live on."""

        self._taken: set[SSAValue] = set()
        self._starts: dict[graph.ConcatOp, list[int]] = {}
        self._final_forms = _final_forms(liveness.ops)

    def choose(
        self, steps: StepBuilder, value: SSAValue, order: Sequence[int], request: Request
    ) -> Buffer:
        """A buffer for `value` whose innermost axis is the one that `order` gives."""
        if value in self._concatenations:
            return self._concatenations[value]
        wanted = Layout.dense(shape_of(value), order)
        final = self._final_forms.get(value, value) if wanted.is_row_major else value
        home = self._find(steps, final, order, request, _LOOKAHEAD)
        if home is not None and request.accepts(home):
            return home
        if continued := self._continue_series(value, wanted, request):
            return continued
        spare = self._spare(request.spare, wanted)
        if spare is not None and request.accepts(spare):
            return spare
        return steps.alloc(shape_of(value), dtype_of(value), order)

    def take_spent_load(self, value: SSAValue, operands: Sequence[SSAValue]) -> SSAValue | None:
        """A loaded operand that nothing reads later, for one of an op's several results.

        Such an op cannot be marked in place, and an update would need its state's memory twice.
        """
        op = value.owner
        assert isinstance(op, Operation)
        for x in operands if len(op.results) > 1 else ():
            is_loaded = isinstance(x.owner, LoadOp | MultiOp) and x.owner.parent is op.parent
            is_spent = self._liveness.live_range(x).stop == self._liveness.position(op) + 1
            if is_loaded and is_spent and x.type == value.type and x not in self._taken:
                self._taken.add(x)
                return x
        return None

    def start_series(self, steps: StepBuilder, value: SSAValue) -> Buffer:
        shape = shape_of(value)
        self._series.members.add(value)
        home = self._find(steps, completed(value), range(len(shape)), None, _LOOKAHEAD)
        return home or steps.alloc(shape, dtype_of(value))

    def _continue_series(self, value: SSAValue, wanted: Layout, request: Request) -> Buffer | None:
        """The buffer of a running result that the op reads only where it writes."""
        for operand in request.producer.operands:
            buffer = self._series.offered(operand, request.producer)
            fits = operand.type == value.type and buffer in request.reads_in_step
            if buffer and fits and buffer.layout.inner_axis == wanted.inner_axis:
                self._series.members.remove(operand)
                self._series.members.add(value)
                return buffer
        return None

    def _spare(self, buffer: Buffer | None, wanted: Layout) -> Buffer | None:
        """The buffer, if a new one would be just like it. Then no later step can differ."""
        if buffer is None or buffer.layout != wanted or wanted.size != size_of(buffer.root):
            return None
        is_scratch = isinstance(buffer.root.owner, tile.AllocOp)
        return buffer if is_scratch and buffer.root not in self._shared else None

    def _find(
        self,
        steps: StepBuilder,
        value: SSAValue,
        order: Sequence[int],
        request: Request | None,
        lookahead: int,
    ) -> Buffer | None:
        """`request` is None behind a concatenation, which several producers fill."""
        if lookahead == 0:
            return None
        wanted = Layout.dense(shape_of(value), order)
        uses = [use for use in value.uses if use.operation.parent is value.owner.parent]
        for use in sorted(uses, key=lambda u: (self._liveness.position(u.operation), u.index)):
            user, home = use.operation, None
            if isinstance(user, exchange.HostStoreOp):
                home = self._outputs.get(user.resource)
            elif isinstance(user, func.ReturnOp):
                home = self._results[use.index]
            elif isinstance(user, graph.AssignOp | graph.AssignPartOp):
                if request and self._hazards.may_assign_early(user, request.producer):
                    home = steps.assigned_by(user)
            elif isinstance(user, graph.ConcatOp):
                home = self._part_of(steps, user, use.index, order, lookahead)
            elif isinstance(user, graph.DynamicUpdateOp) and request and value is user.update:
                home = self._part_to_update(user)
            elif isinstance(user, graph.TransposeOp):
                back = inverse(user.perm.get_values())
                after = [back[axis] for axis in order]
                home = self._find(steps, user.result, after, request, lookahead - 1)
                home = home and home.select(back)
            elif isinstance(user, graph.ReshapeOp):
                home = self._before_reshape(steps, user, wanted, request, lookahead)
            if home is not None and home.layout.inner_axis == wanted.inner_axis:
                return home
        return None

    def _part_to_update(self, op: graph.DynamicUpdateOp) -> Buffer | None:
        """A value may lie there only until the update, as later ones may overwrite it."""
        whole = self._series.offered(op.input, op)
        is_last_use = self._liveness.live_range(op.update).stop == self._liveness.position(op) + 1
        return self._series.part(op, whole) if whole and is_last_use else None

    def _part_of(
        self,
        steps: StepBuilder,
        op: graph.ConcatOp,
        index: int,
        order: Sequence[int],
        lookahead: int,
    ) -> Buffer:
        axis = op.axis.value.data
        if op not in self._starts:
            self._starts[op] = [0, *accumulate(shape_of(input)[axis] for input in op.inputs)]
            home = self._find(steps, op.result, order, None, lookahead - 1)
            home = home or steps.alloc(shape_of(op.result), dtype_of(op.result), order)
            self._concatenations[op.result] = home
            self._shared.add(home.root)
        size = shape_of(op.inputs[index])[axis]
        return self._concatenations[op.result].slice(axis, self._starts[op][index], size)

    def _before_reshape(
        self,
        steps: StepBuilder,
        op: graph.ReshapeOp,
        wanted: Layout,
        request: Request | None,
        lookahead: int,
    ) -> Buffer | None:
        reshaped, row_major = op.view(wanted), Layout.dense(wanted.shape)
        if reshaped is None and row_major.inner_axis != wanted.inner_axis:
            return None
        order = reshaped.order if reshaped else range(len(shape_of(op.result)))
        home = self._find(steps, op.result, order, request, lookahead - 1)
        home = home and home.reshape(wanted.shape)
        if home is None and reshaped is None:
            # This is how attention's heads come to lie side by side without a copy.
            return steps.alloc(wanted.shape, dtype_of(op.result))
        return home
