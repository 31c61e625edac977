"""Buffer assignment: the choice of each result's destination, so that what follows needs no copy.

A result goes straight into the output, variable or concatenation that it ends up in, seen backwards
through any transposes and reshapes on the way. Failing that, an in-place op takes the buffer of its
operand. Failing that too, the result gets a new `tile.alloc`.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import accumulate

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ...dialects import exchange, graph, tile
from ...dialects.exchange.transfers import LoadOp, MultiOp
from ...dialects.interfaces import StreamResource
from ...dialects.strided import Layout
from ...dialects.types import dtype_of, shape_of, size_of
from ...passes.analysis import Liveness, VariableHazards
from ...passes.analysis.binds import names_in
from ...support.dims import Size
from .buffers import Buffer, StepBuilder
from .chains import InplaceChains, chain_end

_LOOKAHEAD = 12
"""The most views and concatenations to follow from a result. Past that, a copy does the work."""

_Leaving = exchange.HostStoreOp | func.ReturnOp


@dataclass(frozen=True)
class WriteConstraints:
    """The buffers that an op reads, which limit where it may write a result."""

    producer: Operation
    reads: Sequence[Buffer]
    """The buffers that the destination must not overlap."""

    aliasable_reads: Sequence[Buffer] = ()
    """The buffers read only at the element being written. The destination may be one of them."""

    spare: Buffer | None = None
    """The buffer of the operand that the op is to overwrite, if it works in place."""

    def accepts(self, dest: Buffer) -> bool:
        return not any(map(dest.overlaps, self.reads)) and all(
            dest == read or not dest.overlaps(read) for read in self.aliasable_reads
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


class BufferAssignment:
    """The choice of destinations for the results of one function, made op by op in block order."""

    def __init__(
        self,
        liveness: Liveness,
        hazards: VariableHazards,
        outputs: dict[StreamResource, Buffer],
        results: Sequence[Buffer],
        chains: InplaceChains,
        unbound: Set[str],
    ):
        """`outputs` holds the output streams that are stored once, and so may be written early.

        `unbound` names the symbols that have no value yet, and so cannot say where a result lies.
        """
        self._unbound = unbound
        self._liveness, self._hazards = liveness, hazards
        self._outputs, self._results, self._chains = outputs, results, chains
        self._concatenations: dict[SSAValue, Buffer] = {}
        self._shared: set[SSAValue] = set()
        """The memory of concatenations, in which their parts may live on."""

        self._taken: set[SSAValue] = set()
        self._starts: dict[graph.ConcatOp, list[Size]] = {}
        self._final_forms = _final_forms(liveness.ops)

    def choose(
        self,
        steps: StepBuilder,
        value: SSAValue,
        order: Sequence[int],
        constraints: WriteConstraints,
    ) -> Buffer:
        """A destination for `value`, whose innermost axis is the last in `order`."""
        if value in self._concatenations:
            return self._concatenations[value]
        wanted = Layout.dense(shape_of(value), order)
        final = self._final_forms.get(value, value) if wanted.is_row_major else value
        dest = self._find(steps, final, order, constraints, _LOOKAHEAD)
        if dest is not None and self._is_bound(dest) and constraints.accepts(dest):
            return dest
        if continued := self._continue_chain(value, wanted, constraints):
            return continued
        spare = self._spare(constraints.spare, wanted)
        if spare is not None and constraints.accepts(spare):
            return spare
        return steps.alloc(shape_of(value), dtype_of(value), order)

    def take_dead_load(self, value: SSAValue, operands: Sequence[SSAValue]) -> SSAValue | None:
        """A loaded operand that nothing reads later, for one of an op's several results.

        Such an op cannot be marked in place, and an update would need its state's memory twice.
        """
        op = value.owner
        assert isinstance(op, Operation)
        if len(op.results) < 2:
            return None
        for x in operands:
            is_loaded = isinstance(x.owner, LoadOp | MultiOp) and x.owner.parent is op.parent
            is_last_use = self._liveness.live_range(x).stop == self._liveness.position(op) + 1
            if is_loaded and is_last_use and x.type == value.type and x not in self._taken:
                self._taken.add(x)
                return x
        return None

    def start_chain(self, steps: StepBuilder, value: SSAValue) -> Buffer:
        """A destination for an in-place chain, chosen by where its last value is wanted."""
        shape = shape_of(value)
        self._chains.members.add(value)
        dest = self._find(steps, chain_end(value), range(len(shape)), None, _LOOKAHEAD)
        return dest if dest and self._is_bound(dest) else steps.alloc(shape, dtype_of(value))

    def _continue_chain(
        self, value: SSAValue, wanted: Layout, constraints: WriteConstraints
    ) -> Buffer | None:
        """The buffer of an in-place chain that the producer can extend, as a running sum does."""
        for operand in constraints.producer.operands:
            buffer = self._chains.reusable(operand, constraints.producer)
            fits = operand.type == value.type and buffer in constraints.aliasable_reads
            if buffer and fits and buffer.layout.inner_axis == wanted.inner_axis:
                self._chains.members.remove(operand)
                self._chains.members.add(value)
                return buffer
        return None

    def _spare(self, buffer: Buffer | None, wanted: Layout) -> Buffer | None:
        """A dead operand's buffer, if a new one would be just like it, so no later step differs."""
        if buffer is None or buffer.layout != wanted or wanted.size != size_of(buffer.root):
            return None
        is_scratch = isinstance(buffer.root.owner, tile.AllocOp)
        return buffer if is_scratch and buffer.root not in self._shared else None

    def _find(
        self,
        steps: StepBuilder,
        value: SSAValue,
        order: Sequence[int],
        constraints: WriteConstraints | None,
        lookahead: int,
    ) -> Buffer | None:
        """The buffer that some user of the value wants it in, if one has the right innermost axis.

        `constraints` is None for the result of a concatenation, which several producers fill.
        """
        if lookahead == 0:
            return None
        wanted = Layout.dense(shape_of(value), order)
        uses = [use for use in value.uses if use.operation.parent is value.owner.parent]
        for use in sorted(uses, key=lambda u: (self._liveness.position(u.operation), u.index)):
            user, dest = use.operation, None
            if isinstance(user, exchange.HostStoreOp):
                dest = self._outputs.get(user.resource)
            elif isinstance(user, func.ReturnOp):
                dest = self._results[use.index]
            elif isinstance(user, graph.AssignOp | graph.AssignPartOp):
                if constraints and self._hazards.may_assign_early(user, constraints.producer):
                    dest = steps.assigned_by(user)
            elif isinstance(user, graph.ConcatOp):
                dest = self._part_of(steps, user, use.index, order, lookahead)
            elif isinstance(user, graph.DynamicUpdateOp) and constraints and value is user.update:
                dest = self._part_to_update(user)
            elif isinstance(user, graph.TransposeOp):
                back = user.inverse_perm
                after = [back[axis] for axis in order]
                dest = self._find(steps, user.result, after, constraints, lookahead - 1)
                dest = dest and dest.select(back)
            elif isinstance(user, graph.ReshapeOp):
                dest = self._before_reshape(steps, user, wanted, constraints, lookahead)
            if dest is not None and dest.layout.inner_axis == wanted.inner_axis:
                return dest
        return None

    def _is_bound(self, buffer: Buffer) -> bool:
        """Whether every symbol that says where the buffer lies has its value by now."""
        sizes = (buffer.layout.offset, *buffer.layout.strides, *buffer.shape)
        return self._unbound.isdisjoint(names_in(sizes))

    def _part_to_update(self, op: graph.DynamicUpdateOp) -> Buffer | None:
        """The part of a chain's buffer that an update fills, if its value is not needed later.

        The value may lie there only until the update, as later ones may overwrite it.
        """
        whole = self._chains.reusable(op.input, op)
        is_last_use = self._liveness.live_range(op.update).stop == self._liveness.position(op) + 1
        return self._chains.part(op, whole) if whole and is_last_use else None

    def _part_of(
        self,
        steps: StepBuilder,
        op: graph.ConcatOp,
        index: int,
        order: Sequence[int],
        lookahead: int,
    ) -> Buffer:
        """One input's slice of a concatenation, whose own buffer is chosen at the first request."""
        axis = op.axis.value.data
        if op not in self._starts:
            self._starts[op] = [0, *accumulate(shape_of(input)[axis] for input in op.inputs)]
            dest = self._find(steps, op.result, order, None, lookahead - 1)
            dest = dest or steps.alloc(shape_of(op.result), dtype_of(op.result), order)
            self._concatenations[op.result] = dest
            self._shared.add(dest.root)
        size = shape_of(op.inputs[index])[axis]
        return self._concatenations[op.result].slice(axis, self._starts[op][index], size)

    def _before_reshape(
        self,
        steps: StepBuilder,
        op: graph.ReshapeOp,
        wanted: Layout,
        constraints: WriteConstraints | None,
        lookahead: int,
    ) -> Buffer | None:
        """A destination for a reshape's input, such that the reshape can be a view."""
        reshaped, row_major = op.view(wanted), Layout.dense(wanted.shape)
        if reshaped is None and row_major.inner_axis != wanted.inner_axis:
            return None
        order = reshaped.order if reshaped else range(len(shape_of(op.result)))
        dest = self._find(steps, op.result, order, constraints, lookahead - 1)
        dest = dest and dest.reshape(wanted.shape)
        if dest is None and reshaped is None:
            # This is how attention's heads come to lie side by side without a copy.
            return steps.alloc(wanted.shape, dtype_of(op.result))
        return dest
