"""The bufferization of one function, through a table with a rule for each op."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from xdsl.dialects import func
from xdsl.dialects.builtin import UNKNOWN_LOC, MemRefType, UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...dialects import exchange, graph, tile
from ...dialects.graph.ops.storage import IN_SEQUENCE
from ...dialects.graph.placement import placement_of
from ...dialects.interfaces import StreamResource, overwritten_by
from ...dialects.names import label_of
from ...dialects.origins import own_origin, with_origin
from ...dialects.plugins import is_from_plugin, missing_entry
from ...dialects.strided import Layout
from ...dialects.types import dtype_of, encoding_of, shape_of
from ...passes.analysis import AliasAnalysis, Liveness, VariableHazards
from ...passes.analysis.binds import binds_among
from ...support.dtypes import UINT8
from ...support.errors import UnsupportedError
from .buffer_assignment import BufferAssignment, WriteConstraints
from .buffers import Buffer, StepBuilder, Variables
from .chains import InplaceChains, LoopIndices

LoweringRule = Callable[["FunctionLowering", Any], None]
_RuleT = TypeVar("_RuleT", bound=LoweringRule)

LOWERINGS: dict[type[Operation], LoweringRule] = {}
"""The rule for each op. A rule adds tile steps, and says in which buffers the op's results lie."""


def lowers(*kinds: type[Operation]) -> Callable[[_RuleT], _RuleT]:
    """A decorator that makes a function the rule for these ops."""

    def register(rule: _RuleT) -> _RuleT:
        LOWERINGS.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def storage_type(type: Attribute) -> MemRefType:
    """The row-major memref that holds a tensor, packed or not."""
    shape, encoding = shape_of(type), encoding_of(type)
    if isinstance(encoding, graph.BlocksAttr):
        return tile.memref_type(Layout.dense(encoding.byte_shape(shape)), UINT8)
    if isinstance(encoding, graph.PanelsAttr):
        shape = encoding.data.storage_shape(shape)
    return tile.memref_type(Layout.dense(shape), dtype_of(type))


def codelet_properties(op: Operation) -> dict[str, Attribute]:
    """An op's properties, less those that the views of a codelet's operands express."""
    return {name: value for name, value in op.properties.items() if name not in ("axis", "inplace")}


class FunctionLowering:
    """The state that rules share while they build a function on memrefs from one on tensors.

    `lowering[value]` is the buffer of a value that has been lowered, `destination` chooses one for
    a new result, and `steps` appends tile ops. Results become further arguments, which the function
    fills.
    """

    def __init__(
        self,
        function: func.FuncOp,
        variables: Variables,
        aliases: AliasAnalysis,
        stored_once: Collection[StreamResource],
    ):
        self._function = function
        signature = function.function_type
        block = Block(arg_types=[*map(storage_type, (*signature.inputs, *signature.outputs))])
        for new, old in zip(block.args, function.args, strict=False):
            new.name_hint = old.name_hint
        parameters = [Buffer.whole(argument) for argument in block.args]
        liveness = Liveness(function, aliases)

        self.steps = StepBuilder(block, variables)
        self.buffers: dict[SSAValue, Buffer] = dict(zip(function.args, parameters, strict=False))
        self.loops = LoopIndices()
        self.stores: dict[SSAValue, tile.StartOp] = {}
        """The start of each value's latest store, for the `exchange.wait` that names the value."""
        self._results = parameters[len(function.args) :]
        self.streams = self._declare_streams(liveness.ops)
        self.hazards = VariableHazards(liveness, aliases)
        outputs = {stream: dest for stream, dest in self.streams.items() if stream in stored_once}
        self.chains = InplaceChains(self.buffers, self.loops)
        self.undefined: list[SSAValue] = []
        """The buffers in which a `graph.init` without a combiner lies."""

        self.unbound = set(binds_among(liveness.ops))
        """The symbols whose binds are yet to be lowered."""

        self._assignment = BufferAssignment(
            liveness, self.hazards, outputs, self._results, self.chains, self.unbound
        )

    def _declare_streams(self, ops: Sequence[Operation]) -> dict[StreamResource, Buffer]:
        streams: dict[StreamResource, Buffer] = {}
        for op in ops:
            if isinstance(op, exchange.HostStreamOp) and op.resource not in streams:
                kind = tile.InputOp if op.resource.is_input else tile.OutputOp
                (type,) = (*op.operand_types, *op.result_types)
                self.steps.add(stream := kind(op.stream_name, storage_type(type)))
                streams[op.resource] = Buffer.whole(stream.result)
        return streams

    def lowered(self) -> func.FuncOp:
        old, block = self._function, self.steps.block
        results = self.lower_block(old.body.block)
        for result, dest in zip(results, self._results, strict=True):
            self.steps.copy(result, dest)
        block.add_op(func.ReturnOp())
        new = func.FuncOp(
            old.sym_name.data, (block.arg_types, ()), Region(block), old.sym_visibility
        )
        new.attributes.update(old.attributes)
        new.location = with_origin(new.location, own_origin(old))
        new.attributes.pop(IN_SEQUENCE, None)
        if any(isinstance(op, tile.AsyncStartOp) for op in block.walk()):
            new.attributes[tile.NEEDS_WAITS] = UnitAttr()
        return new

    def lower_block(self, block: Block) -> list[Buffer]:
        """Adds the block's steps to `self.steps`, and gives the operands of its terminator."""
        *ops, terminator = block.ops
        for op in ops:
            if type(op) not in LOWERINGS:
                cause = f"{op.name} cannot be lowered to tile"
                if is_from_plugin(type(op)):
                    cause = missing_entry(op, "kernel or decomposition")
                raise UnsupportedError(f"{label_of(op)}: {cause}")
            self.steps.label, self.steps.placement = label_of(op), placement_of(op)
            self.steps.location = with_origin(UNKNOWN_LOC, own_origin(op))
            LOWERINGS[type(op)](self, op)
        return [self[operand] for operand in terminator.operands]

    def __getitem__(self, value: SSAValue) -> Buffer:
        if value not in self.buffers:
            maker = f"{label_of(op)}: " if isinstance(op := value.owner, Operation) else ""
            raise UnsupportedError(
                f"{maker}a value of type {value.type} cannot be used here; use a tensor"
            )
        return self.buffers[value]

    def destination(
        self,
        value: SSAValue,
        order: Sequence[int] | None = None,
        aliasable_operands: Sequence[SSAValue] = (),
    ) -> Buffer:
        """Chooses the buffer for a result, with its axes in `order` from outermost to innermost.

        The op reads the `aliasable_operands` only at the element that it is writing, so the result
        may lie over one of them.
        """
        op, shape = value.owner, shape_of(value)
        assert isinstance(op, Operation)
        others = list(op.operands)
        for operand in aliasable_operands:
            others.remove(operand)
        aliasable = [self[operand].broadcast(shape) for operand in aliasable_operands]
        dead = overwritten_by(op) or self._assignment.take_dead_load(value, aliasable_operands)
        spare = None if dead is None else self[dead]
        constraints = WriteConstraints(op, [self[operand] for operand in others], aliasable, spare)
        order = range(len(shape)) if order is None else order
        dest = self.buffers[value] = self._assignment.choose(self.steps, value, order, constraints)
        return dest

    def start_chain(self, value: SSAValue) -> Buffer:
        """Chooses where a tensor will be built, by where it is wanted once it is complete."""
        dest = self.buffers[value] = self._assignment.start_chain(self.steps, value)
        return dest

    def packed_destination(self, value: SSAValue) -> Buffer:
        """The buffer for a packed tensor: the function's result if it is returned, or a new one."""
        returns = [use.index for use in value.uses if isinstance(use.operation, func.ReturnOp)]
        if returns:
            return self._results[min(returns)]
        stored = storage_type(value.type)
        return self.steps.alloc(shape_of(stored), dtype_of(stored))
