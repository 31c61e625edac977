"""The lowering of one function, through a table with a rule for each op."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from xdsl.dialects import func
from xdsl.dialects.builtin import MemRefType, UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...dialects import exchange, graph, tile
from ...dialects.graph.ops.storage import IN_SEQUENCE
from ...dialects.graph.placement import placement_of
from ...dialects.interfaces import StreamResource, overwritten_by
from ...dialects.names import label_of
from ...dialects.strided import Layout
from ...dialects.types import dtype_of, encoding_of, shape_of
from ...passes.analysis import AliasAnalysis, Liveness, VariableHazards
from ...support.errors import UnsupportedError
from .buffers import Buffer, StepBuilder, Variables
from .homes import Homes, Request
from .series import Loops, Series

Rule = Callable[["FunctionLowering", Any], None]
_RuleT = TypeVar("_RuleT", bound=Rule)

LOWERINGS: dict[type[Operation], Rule] = {}
"""How each op becomes tile ops. A rule adds steps, and says where the op's results lie."""


def lowers(*kinds: type[Operation]) -> Callable[[_RuleT], _RuleT]:
    def register(rule: _RuleT) -> _RuleT:
        LOWERINGS.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def storage_type(type: Attribute) -> MemRefType:
    """The row-major memref that holds a tensor, packed or not."""
    shape, encoding = shape_of(type), encoding_of(type)
    if isinstance(encoding, graph.PanelsAttr):
        shape = encoding.data.storage_shape(shape)
    return tile.memref_type(Layout.dense(shape), dtype_of(type))


def codelet_properties(op: Operation) -> dict[str, Attribute]:
    """An op's properties, less those that the views of its operands now express."""
    return {name: value for name, value in op.properties.items() if name not in ("axis", "inplace")}


class FunctionLowering:
    """Builds a function on memrefs. Results become further arguments, which it fills."""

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
        self.loops = Loops()
        self.stores: dict[SSAValue, tile.StartOp] = {}
        self.results = parameters[len(function.args) :]
        self.streams = self._declare_streams(liveness.ops)
        self.hazards = VariableHazards(liveness, aliases)
        outputs = {stream: home for stream, home in self.streams.items() if stream in stored_once}
        self.series = Series(self.buffers, self.loops)
        self._homes = Homes(liveness, self.hazards, outputs, self.results, self.series)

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
        for result, home in zip(results, self.results, strict=True):
            self.steps.copy(result, home)
        block.add_op(func.ReturnOp())
        new = func.FuncOp(
            old.sym_name.data, (block.arg_types, ()), Region(block), old.sym_visibility
        )
        new.attributes.update(old.attributes)
        new.attributes.pop(IN_SEQUENCE, None)
        if any(isinstance(op, tile.AsyncStartOp) for op in block.walk()):
            new.attributes[tile.NEEDS_WAITS] = UnitAttr()
        return new

    def lower_block(self, block: Block) -> list[Buffer]:
        """Adds the block's steps to `self.steps`, and gives the operands of its terminator."""
        *ops, terminator = block.ops
        for op in ops:
            if type(op) not in LOWERINGS:
                raise UnsupportedError(f"{label_of(op)}: {op.name} cannot be lowered to tile")
            self.steps.label, self.steps.placement = label_of(op), placement_of(op)
            LOWERINGS[type(op)](self, op)
        return [self[operand] for operand in terminator.operands]

    def __getitem__(self, value: SSAValue) -> Buffer:
        if value not in self.buffers:
            raise UnsupportedError(
                f"a value of type {value.type} cannot be used here; use a tensor"
            )
        return self.buffers[value]

    def home(
        self,
        value: SSAValue,
        order: Sequence[int] | None = None,
        aliasable_operands: Sequence[SSAValue] = (),
    ) -> Buffer:
        """Chooses where a result will lie, by default with its last axis innermost.

        The op reads the operands `aliasable_operands` only at the element that it is writing.
        """
        op, shape = value.owner, shape_of(value)
        assert isinstance(op, Operation)
        others = list(op.operands)
        for operand in aliasable_operands:
            others.remove(operand)
        in_step_buffers = [self[operand].broadcast(shape) for operand in aliasable_operands]
        dead = overwritten_by(op) or self._homes.take_spent_load(value, aliasable_operands)
        spare = None if dead is None else self[dead]
        request = Request(op, [self[operand] for operand in others], in_step_buffers, spare)
        order = range(len(shape)) if order is None else order
        home = self.buffers[value] = self._homes.choose(self.steps, value, order, request)
        return home

    def start_series(self, value: SSAValue) -> Buffer:
        """Chooses where a tensor will be built, by where it is wanted once it is complete."""
        home = self.buffers[value] = self._homes.start_series(self.steps, value)
        return home

    def packed_home(self, value: SSAValue) -> Buffer:
        """Where a packed tensor will lie: in the function's result if it is one."""
        returns = [use.index for use in value.uses if isinstance(use.operation, func.ReturnOp)]
        if returns:
            return self.results[min(returns)]
        return self.steps.alloc(shape_of(storage_type(value.type)), dtype_of(value))
