"""Turns allocated tile IR into rows of the step table."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import IndexType, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import MemoryEffectKind

from ...dialects import graph, tile
from ...dialects.exchange import transfers
from ...dialects.exchange.collectives import replicas_of
from ...dialects.graph.marks import SPECULATIVE
from ...dialects.interfaces import HasEffects
from ...dialects.module import entry_of, symbols_of
from ...dialects.names import from_ir
from ...dialects.types import bytes_of, dtype_of, shape_of, static_shape_of
from ...passes.analysis import CallExpansion
from ...passes.analysis.binds import binds_before_changes
from ...passes.analysis.blocks import outside_bodies
from ...passes.analysis.calls import in_loading_order
from ...passes.analysis.step_keys import step_key
from ...passes.tile.allocate import frame_bytes
from ...passes.tile.insert_waits import check_waits_inserted
from ...passes.verify import check_module
from ...runtime.abi import FIRST_STEP_REGISTER
from ...runtime.executable import (
    JOINING,
    WAITING,
    Entry,
    RangeCheck,
    RemoteTensors,
    StepInfo,
    Stream,
    Variable,
    WriteRegion,
)
from ...runtime.replicas import CollectiveInfo, Network
from ...support.dims import Dim, ShapeSolver, Size, Symbol, least, upper
from ...support.errors import ModelError
from ..to_tile.vertices import vertex_extents
from .kernels import GENERATORS, CodeletCall
from .kernels.collectives import start_collective
from .kernels.elementwise import copy
from .kernels.indexing import check
from .kernels.side_by_side import side_by_side
from .kernels.transfers import lookup, start, start_spans, wait
from .program import EmittedProgram
from .source import Address, KernelOperand, Launch
from .table import StepTable
from .target import Target


def emit(
    module: ModuleOp, target: Target | None = None, check_writes: bool = False
) -> EmittedProgram:
    """The kernels and step table of a module, which is verified first: kernels trust it."""
    check_waits_inserted(module)
    check_module(module)
    return emit_unverified(module, target, check_writes)


def emit_unverified(
    module: ModuleOp, target: Target | None = None, check_writes: bool = False
) -> EmittedProgram:
    """`emit`, for a caller that verifies the module before anything of it runs."""
    return _Emitter(module, target or Target.host(), check_writes).program()


@dataclass
class _Function:
    """What calls and entries need to know of a function. With no recursion, registers are fixed."""

    start: int
    parameters: list[int]
    frame: int
    link: int
    """The register that holds the row to return to."""

    variables: dict[str, None] = field(default_factory=dict[str, None])
    largest_buffer_bytes: Size = 0
    steps: list[tuple[int, StepInfo]] = field(default_factory=list[tuple[int, StepInfo]])
    """The steps of the function and its calls, each with its position in a call's `labels`."""

    label_count: int = 0


class _Emitter:
    """A walk over tile IR that gives each memref an address and each step a row of the table."""

    def __init__(self, module: ModuleOp, target: Target, check_writes: bool):
        main = entry_of(module)
        if main is None or main.args:
            raise ModelError("there is nothing to run: the module needs a function @main()")
        self._module, self._main, self._target = module, main, target
        self._table = StepTable(pauses=check_writes)
        self._expansion = CallExpansion(symbols_of(module))
        self._addresses: dict[SSAValue, Address] = {}
        self._variables: dict[str, Variable] = {}
        self._remote: dict[str, Variable] = {}
        self._buffers: dict[str, Variable] = {}
        self._channel = Address(self._table.new_register("IO channel"))
        self._network = Address(self._table.new_register("network channel"))
        self._collectives: list[CollectiveInfo] = []
        self._in_flight = Counter[tuple[Address, Block | None]]()
        """For each channel and block, the starts that have not yet been waited for."""

        self._streams: dict[Hashable, Stream] = {}
        self._functions: dict[str, _Function] = {}
        self._frames: dict[str, int] = {}
        self._generated: dict[Hashable, list[Launch]] = {}
        self._repeatable = binds_before_changes(module, main)
        self._current: _Function

    def program(self) -> EmittedProgram:
        needed = in_loading_order(symbols_of(self._module), self._main.sym_name.data)
        ordered = [op for symbol in (self._main, *needed) for op in outside_bodies(symbol)]
        inputs = [self._stream(op) for op in ordered if isinstance(op, tile.InputOp)]
        outputs = [self._stream(op) for op in ordered if isinstance(op, tile.OutputOp)]
        for symbol in needed:
            if isinstance(symbol, func.FuncOp):
                self._emit_function(symbol)
            elif isinstance(symbol, tile.VariableOp):
                self._declare(symbol)
            elif isinstance(symbol, transfers.BufferOp):
                self._declare_buffer(symbol)
        given = ShapeSolver({stream.name: stream.shape for stream in inputs}).symbols
        main = self._entry(self._main.sym_name.data, given)
        self._table.finish()
        return EmittedProgram(
            self._table,
            main,
            tuple(dict.fromkeys(inputs)),
            tuple(dict.fromkeys(outputs)),
            tuple(self._variables.values()),
            RemoteTensors(
                (*self._remote.values(),), (*self._buffers.values(),), self._channel.register
            ),
            Network(replicas_of(self._module), tuple(self._collectives), self._network.register),
            self._target,
        )

    def _stream(self, op: tile.StreamOp) -> Stream:
        if op.resource not in self._streams:
            register = self._table.new_register(op.resource.name())
            shape, dtype = shape_of(op.result), dtype_of(op.result)
            self._streams[op.resource] = Stream(op.stream_name, shape, dtype, register)
        return self._streams[op.resource]

    def _declare(self, op: tile.VariableOp) -> None:
        if isinstance(op.source, graph.ComputedAttr):
            source = self._entry(op.source.initializer.root_reference.data)
        elif isinstance(op.source, graph.LiteralAttr):
            source = op.source.elements.tobytes()
        else:
            source = None if isinstance(op.source, graph.BoundAttr) else op.source.data
        register = self._table.new_register(f"variable {op.variable_name!r}")
        shape, dtype = static_shape_of(op.type), dtype_of(op.type)
        (self._remote if op.remote else self._variables)[op.sym_name.data] = Variable(
            op.variable_name,
            shape,
            dtype,
            register,
            bool(op.frozen),
            source,
            op.sharding,
            SPECULATIVE in op.attributes,
        )

    def _declare_buffer(self, op: transfers.BufferOp) -> None:
        register = self._table.new_register(f"buffer {op.buffer_name!r}")
        shape, dtype = (op.rows.value.data, *map(upper, shape_of(op.type))), dtype_of(op.type)
        first = None if transfers.SPILL in op.attributes else b""
        self._buffers[op.sym_name.data] = Variable(
            op.buffer_name, shape, dtype, register, False, first, None, SPECULATIVE in op.attributes
        )

    def _entry(self, name: str, symbols: Sequence[Symbol] = ()) -> Entry:
        """Adds the rows through which the runtime calls a function, and describes them."""
        function, table = self._functions[name], self._table
        start = table.position
        table.update_sizes(symbols)
        table.set(function.link, Address(0, table.STOP))
        table.set(FIRST_STEP_REGISTER, Address(0, len(table.steps)))
        table.steps += (step for _, step in function.steps)
        table.jump(Address(0, function.start))
        variables, parameters = tuple(function.variables), tuple(function.parameters)
        frame = function.frame, self._frames[name]
        steps = len(table.steps) - len(function.steps), len(table.steps)
        largest = function.largest_buffer_bytes
        return Entry(
            start, *frame, variables, steps, parameters, largest if isinstance(largest, Dim) else 0
        )

    def _emit_function(self, op: func.FuncOp) -> None:
        table, name = self._table, op.sym_name.data
        self._expansion.check_size(op)
        parameters = [table.new_register(f"argument {n} of {name!r}") for n in range(len(op.args))]
        frame, link = (
            table.new_register(f"frame of {name!r}"),
            table.new_register(f"link of {name!r}"),
        )
        self._current = self._functions[name] = _Function(table.position, parameters, frame, link)
        self._addresses.update(zip(op.args, map(Address, parameters), strict=True))
        table.heading(f"function {name!r}")
        self._emit_block(op.body.block)
        self._frames[name] = frame_bytes(op, self._frames)

    def _emit_block(self, block: Block) -> None:
        for op in block.ops:
            if type(op) not in _STEPS or (
                isinstance(op, tile.AllocOp | tile.CallOp) and op.at is None
            ):
                raise ModelError(
                    f"{op.name} cannot be emitted: run lower-to-tile and tile-allocate first, "
                    "on IR that does not mix the graph and tile dialects"
                )
            _STEPS[type(op)](self, op)
            self._current.label_count += self._expansion.size(op)

    def _operand(self, value: SSAValue) -> KernelOperand:
        return KernelOperand(self._addresses[value], tile.layout_of(value), dtype_of(value))

    def _footprint(self, value: SSAValue) -> WriteRegion:
        address, layout = self._addresses[value], tile.layout_of(value)
        moving = layout.select([axis for axis, stride in enumerate(layout.strides) if stride])
        width = dtype_of(value).itemsize
        strides = (*(stride * width for stride in moving.strides), 1)
        return WriteRegion(address.register, address.offset, (*moving.shape, width), strides)

    def _run(self, ops: Sequence[HasEffects], launch: Launch, label: str, flops: Size) -> None:
        """Adds a row that launches a kernel, and records its step for profiles and errors."""
        checked = () if self._table.pause_register is None else ops
        effects = (effect for op in checked for effect in op.effects())
        written = (effect.value for effect in effects if effect.kind == MemoryEffectKind.WRITE)
        writes = tuple(self._footprint(value) for value in written if isinstance(value, SSAValue))
        function, step = self._current, StepInfo(label, launch.kernel.kind, flops, writes)
        self._table.run(launch, len(function.steps), label)
        function.steps.append((function.label_count, step))

    def _note_buffer(self, size: Size) -> None:
        function = self._current
        function.largest_buffer_bytes = max(function.largest_buffer_bytes, size, key=upper)

    def alloc(self, op: tile.AllocOp) -> None:
        assert op.at is not None
        self._addresses[op.result] = Address(self._current.frame, op.at.value.data)
        self._note_buffer(prod(shape_of(op.result)) * dtype_of(op.result).itemsize)

    def state(self, op: tile.StateOp) -> None:
        variable = self._variables[op.symbol]
        self._addresses[op.result] = Address(variable.register)
        self._current.variables[variable.name] = None

    def stream(self, op: tile.StreamOp) -> None:
        self._addresses[op.result] = Address(self._stream(op).register)

    def view(self, op: tile.ViewOp) -> None:
        itemsize = dtype_of(op.result).itemsize
        address = self._table.shifted(self._addresses[op.source], op.shift * itemsize, "open view")
        for index, step in op.moves:
            move = self._addresses[index], step * itemsize
            address = self._table.add_multiple(address, *move, "moving view")
        self._addresses[op.result] = address

    def compute_set(self, op: tile.ComputeSetOp) -> None:
        codelets = op.codelets
        launches = [launch for codelet in codelets for launch in self._launches(codelet)]
        for launch in [side_by_side(launches)] if codelets[1:] and launches else launches:
            self._run(codelets, launch, from_ir(op.label), sum(x.flops for x in codelets))

    def _launches(self, codelet: tile.CodeletOp) -> list[Launch]:
        """A codelet's launches. Equal codelets differ only in addresses, so they share the rest."""
        if (key := step_key(codelet)) not in self._generated:
            self._generated[key] = self._generate(codelet)
        addresses = [self._addresses[operand] for operand in codelet.operands]
        return [launch.at(addresses) for launch in self._generated[key]]

    def _generate(self, codelet: tile.CodeletOp) -> list[Launch]:
        """The launches of a codelet as if each operand's position were its register."""
        shapes, space = [*map(shape_of, codelet.outputs)], codelet.space
        if not all(map(prod, (space, *shapes))):
            return []
        operands = [
            KernelOperand(Address(position), tile.layout_of(value), dtype_of(value))
            for position, value in enumerate(codelet.operands)
        ]
        inputs, outputs = operands[: len(codelet.inputs)], operands[len(codelet.inputs) :]
        extents = vertex_extents(codelet) if codelet.extents is None else codelet.extents
        call = CodeletCall(inputs, outputs, space, extents, self._target)
        launches = GENERATORS[type(codelet)](codelet, call)
        # An empty space has no vertices, but an output can be empty in another axis.
        others = dict.fromkeys(size for size in shapes[0] if isinstance(size, Dim))
        has_output = prod(least(size, 1) for size in others if size not in space)
        listed = [launches] if isinstance(launches, Launch) else launches
        return [launch.only_if(has_output) for launch in listed]

    def copy(self, op: tile.CopyOp) -> None:
        if prod(shape_of(op.source)):
            source, destination = self._operand(op.source), self._operand(op.destination)
            for launch in copy(source, destination, self._target):
                self._run([op], launch, from_ir(op.label), flops=0)

    def check_range(self, op: tile.RangeStepOp) -> None:
        address, is_bind = self._addresses[op.value], isinstance(op, tile.BindOp)
        self._run([op], check(address, *op.ends), from_ir(op.label), flops=0)
        position, step = self._current.steps[-1]
        limits = RangeCheck(
            op.subject_name, *op.ends, is_bind, is_bind and op not in self._repeatable
        )
        self._current.steps[-1] = position, replace(step, check=limits)
        if isinstance(op, tile.BindOp) and isinstance(op.size, Dim):
            self._table.bind(op.size, address)

    def start_transfer(self, op: tile.StartOp) -> None:
        remote = self._remote.get(op.symbol) or self._buffers[op.symbol]
        rows = remote.shape[0] if op.symbol in self._buffers else 1
        row, index = Address(0, op.row.value.data), None
        if op.index is not None and isinstance(op.index.type, IndexType):
            row = self._addresses[op.index] + row.offset
        elif op.index is not None:
            index = self._operand(op.index)
        memory, is_store = self._operand(op.memory), isinstance(op, tile.StartStoreOp)
        entry_size = prod(memory.shape[1:]) * memory.dtype.itemsize
        span = remote.nbytes // rows, op.positions.start * entry_size if op.positions else 0
        number = Address(remote.register)
        if index and op.spans:
            offset = row.offset * span[0]
            launch = start_spans(self._channel, number, offset, index, memory, is_store)
        else:
            launch = start(self._channel, number, rows, row, span, index, memory, is_store)
        self._run([op], launch, from_ir(op.label), flops=0)
        self._in_flight[self._channel, op.parent] += 1

    def look_up(self, op: tile.LookupOp) -> None:
        table, operands = self._remote[op.symbol], map(self._operand, op.operands)
        launch = lookup(self._channel, Address(table.register), table.shape[0], *operands)
        self._run([op], launch, from_ir(op.label), flops=0)

    def start_collective(self, op: tile.StartCollectiveOp) -> None:
        label, number = from_ir(op.label), len(self._collectives)
        sizes = bytes_of(op.source), bytes_of(op.destination)
        self._collectives.append(CollectiveInfo(label, op.KIND.value, dtype_of(op.source), sizes))
        memories = self._operand(op.source), self._operand(op.destination)
        self._run([op], start_collective(self._network, number, *memories), label, flops=0)
        self._in_flight[self._network, op.parent] += 1

    def wait_for_starts(self, op: tile.AsyncWaitOp) -> None:
        is_join = isinstance(op, tile.JoinOp)
        channel, label = (self._network, JOINING) if is_join else (self._channel, WAITING)
        # Starts finish in order, and those of enclosing blocks are older still.
        self._in_flight[channel, op.parent] -= op.count
        self._run([op], wait(channel, self._in_flight[channel, op.parent]), label, flops=0)

    def repeat(self, op: tile.RepeatOp) -> None:
        if (count := op.trips) != 0:
            index = self._table.new_register("loop index")
            self._addresses[op.body.block.args[0]] = Address(index)
            with self._table.loop(index, count):
                self._emit_block(op.body.block)
        else:
            self._current.label_count += sum(map(self._expansion.size, op.walk()))

    def conditional_loop(self, op: tile.WhileOp) -> None:
        start = self._table.position
        to_end = self._table.unless(self._addresses[op.condition])
        self._emit_block(op.body.block)
        self._table.jump(Address(0, start))
        self._table.land(to_end)

    def branch(self, op: tile.IfOp) -> None:
        to_else = self._table.unless(self._addresses[op.condition])
        for block in op.then_body.blocks:
            self._emit_block(block)
        to_end = self._table.jump(Address(0))
        self._table.land(to_else)
        for block in op.else_body.blocks:
            self._emit_block(block)
        self._table.land(to_end)

    def call(self, op: tile.CallOp) -> None:
        assert op.at is not None
        table, callee = self._table, self._functions[op.callee.root_reference.data]
        for parameter, argument in zip(callee.parameters, op.arguments, strict=True):
            table.set(parameter, self._addresses[argument])
        table.set(callee.frame, Address(self._current.frame, op.at.value.data))
        with table.steps_from(len(self._current.steps)):
            table.call(callee.start, callee.link)
        labels, first = self._expansion.labels(op), self._current.label_count
        self._current.steps += [(first + n, replace(s, label=labels[n])) for n, s in callee.steps]
        self._current.variables.update(callee.variables)
        self._note_buffer(callee.largest_buffer_bytes)

    def leave(self, _op: func.ReturnOp) -> None:
        self._table.jump(Address(self._current.link))


_STEPS: dict[type[Operation], Callable[[_Emitter, Any], None]] = {
    tile.AllocOp: _Emitter.alloc,
    tile.StateOp: _Emitter.state,
    tile.InputOp: _Emitter.stream,
    tile.OutputOp: _Emitter.stream,
    tile.ViewOp: _Emitter.view,
    tile.ComputeSetOp: _Emitter.compute_set,
    tile.CopyOp: _Emitter.copy,
    tile.BindOp: _Emitter.check_range,
    tile.CheckOp: _Emitter.check_range,
    tile.StartLoadOp: _Emitter.start_transfer,
    tile.StartStoreOp: _Emitter.start_transfer,
    tile.WaitOp: _Emitter.wait_for_starts,
    tile.LookupOp: _Emitter.look_up,
    **dict.fromkeys(tile.COLLECTIVE_STARTS.values(), _Emitter.start_collective),
    tile.JoinOp: _Emitter.wait_for_starts,
    tile.RepeatOp: _Emitter.repeat,
    tile.WhileOp: _Emitter.conditional_loop,
    tile.IfOp: _Emitter.branch,
    tile.CallOp: _Emitter.call,
    func.ReturnOp: _Emitter.leave,
}
