"""A run as a flat list of steps, with calls expanded and each operand traced to its storage."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from xdsl.dialects import func
from xdsl.dialects.builtin import MemRefType, ModuleOp, StringAttr
from xdsl.ir import Block, Operation, SSAValue

from ....dialects import tile
from ....dialects.graph.placement import Tiles, placement_of
from ....dialects.module import entry_of, symbols_of
from ....dialects.names import from_ir
from ....dialects.syntax import require
from ....dialects.types import dtype_of, size_of
from ....support.chips import Chip
from ....support.errors import CompilerWarning, ModelError
from ...analysis import CallExpansion
from ...analysis.blocks import blocks_of

_ONE_TRIP = "the chip's estimate counts one trip of a loop that ends on a condition"


@dataclass(eq=False)
class Allocation:
    """The storage of a variable, an input or an output, or scratch memory in one chain of calls."""

    op: Operation
    """The op that carries the allocation's mapping."""

    name: str
    size: int
    itemsize: int
    host_offset: int = -1
    users: list["TraceStep"] = field(default_factory=list["TraceStep"])
    live_range: range = range(0)
    """The numbers of the steps during which the allocation takes memory."""

    @property
    def is_variable(self) -> bool:
        return isinstance(self.op, tile.VariableOp)

    @cached_property
    def mapping(self) -> tile.TileMapping:
        if (mapping := tile.MappingAttr.on(self.op)) is None:
            raise ModelError(f"{self.name} is not mapped to tiles; run tile-map first")
        return mapping


@dataclass(frozen=True)
class ViewOrigin:
    """The place of a view's first element, in the first iteration of any loop that moves it."""

    allocation: Allocation
    offset: int = 0


@dataclass(frozen=True, eq=False)
class TraceStep:
    """An op as one chain of calls reaches it, with the origin of each view that it uses."""

    number: int
    op: Operation
    label: str
    times: int
    """The number of times that the step runs. Both branches of a `tile.if` count."""

    device: int
    is_on_io_tiles: bool
    origins: dict[SSAValue, ViewOrigin]

    @property
    def codelets(self) -> list[tile.CodeletOp]:
        """The step's codelets, less those that have nothing to do."""
        codelets = self.op.codelets if isinstance(self.op, tile.ComputeSetOp) else []
        return [op for op in codelets if 0 not in op.space and all(map(size_of, op.outputs))]

    @property
    def only_waits(self) -> bool:
        """Whether the step does no more than keep the memory of transfers in use until now."""
        return isinstance(self.op, tile.WaitOp | tile.JoinOp)

    @property
    def kinds(self) -> str:
        return ", ".join(op.name.removeprefix("tile.") for op in self.codelets or [self.op])


@dataclass
class _Frame:
    """The state of one call while it is expanded."""

    start: int
    labels: Iterator[str] | None
    """The labels that the outermost call gives to the steps."""

    origins: dict[SSAValue, ViewOrigin] = field(default_factory=dict[SSAValue, ViewOrigin])


def chip_of(module: ModuleOp) -> Chip:
    if (chip := tile.ChipAttr.on(module)) is None:
        raise ModelError("the module names no chip; run tile-set-chip first")
    return chip


def _offset(op: tile.AllocOp | tile.CallOp) -> int:
    if op.at is None:
        raise ModelError(f"{op.name} cannot be mapped; run tile-allocate first")
    return op.at.value.data


class ExecutionTrace:
    """The steps of one run of a module, in order, and the allocations that they use.

    Initializers are left out: they run on the host, before the chip is given their results.
    """

    def __init__(self, module: ModuleOp):
        self.chip, self._symbols = chip_of(module), symbols_of(module)
        self._expansion = CallExpansion(self._symbols)
        self.steps: list[TraceStep] = []
        self._allocations: list[Allocation] = []
        self._named: dict[object, Allocation] = {}
        main = entry_of(module)
        if main is None or main.args:
            raise ModelError("there is nothing to map: the module needs a function @main()")
        self._expansion.check_size(main)
        self._walk(main.body.block, _Frame(0, None), times=1)
        self.allocations = [each for each in self._allocations if each.users and each.size]
        for allocation in self.allocations:
            if isinstance(allocation.op, tile.VariableOp | tile.InputOp):
                allocation.live_range = range(allocation.live_range.stop)
            if isinstance(allocation.op, tile.VariableOp | tile.OutputOp):
                allocation.live_range = range(allocation.live_range.start, len(self.steps))

    def _walk(self, block: Block, frame: _Frame, times: int) -> None:
        for op in block.ops:
            if op.dialect_name() != "tile" and not isinstance(op, func.ReturnOp):
                raise ModelError(f"{op.name} cannot be mapped; run lower-to-tile first")
            if isinstance(op, tile.StorageOp):
                frame.origins[op.result] = ViewOrigin(self._allocation(op, frame))
            elif isinstance(op, tile.ViewOp):
                source = frame.origins[op.source]
                offset = source.offset + int(op.shift)
                frame.origins[op.result] = ViewOrigin(source.allocation, offset)
            elif isinstance(op, tile.CallOp):
                self._call(op, frame, times)
            elif isinstance(op, tile.RepeatOp):
                self._loop(op.body.block, frame, times * int(op.trips))
            elif isinstance(op, tile.WhileOp):
                warnings.warn(_ONE_TRIP, CompilerWarning, stacklevel=1)
                self._loop(op.body.block, frame, times)
            elif isinstance(op, tile.IfOp):
                self._step(op, [op.condition], frame, times)
                for branch in blocks_of(op):
                    self._walk(branch, frame, times)
            elif op.dialect_name() == "tile":
                users = op.codelets if isinstance(op, tile.ComputeSetOp) else [op]
                self._step(op, [x for user in users for x in user.operands], frame, times)

    def _allocation(self, op: tile.StorageOp, frame: _Frame) -> Allocation:
        size, itemsize = int(size_of(op.result)), dtype_of(op.result).itemsize
        if isinstance(op, tile.StateOp):
            variable = self._symbols[op.symbol]
            require(isinstance(variable, tile.VariableOp), "expected a variable", variable.name)
            assert isinstance(variable, tile.VariableOp)
            key, new = op.symbol, Allocation(variable, variable.variable_name, size, itemsize)
        elif isinstance(op, tile.StreamOp):
            key, new = op.resource, Allocation(op, op.resource.name(), size, itemsize)
        else:
            assert isinstance(op, tile.AllocOp)
            key = new = Allocation(op, "", size, itemsize, frame.start + _offset(op))
        if self._named.setdefault(key, new) is new:
            self._allocations.append(new)
        return self._named[key]

    def _call(self, op: tile.CallOp, frame: _Frame, times: int) -> None:
        callee = self._expansion.callee(op)
        assert callee is not None
        arguments = (frame.origins[argument] for argument in op.arguments)
        labels = frame.labels or iter(self._expansion.labels(op))
        origins = dict[SSAValue, ViewOrigin](zip(callee.args, arguments, strict=True))
        inner = _Frame(frame.start + _offset(op), labels, origins)
        self._walk(callee.body.block, inner, times)

    def _loop(self, body: Block, frame: _Frame, times: int) -> None:
        """Traces a loop. An outer allocation that the body uses is live for the whole loop."""
        start, known = len(self.steps), len(self._allocations)
        self._walk(body, frame, times)
        own = {
            allocation for allocation in self._allocations[known:] if allocation.host_offset >= 0
        }
        for step in self.steps[start:]:
            for outer in {origin.allocation for origin in step.origins.values()} - own:
                outer.live_range = range(min(outer.live_range.start, start), len(self.steps))

    def _step(self, op: Operation, operands: Sequence[SSAValue], frame: _Frame, times: int) -> None:
        own = op.properties.get("label")
        label = from_ir(own) if isinstance(own, StringAttr) else op.name
        if frame.labels and self._expansion.size(op):
            label = next(frame.labels)
        number, placement = len(self.steps), placement_of(op)
        origins = {x: frame.origins[x] for x in operands if isinstance(x.type, MemRefType)}
        device, is_io = placement.device or 0, placement.tiles == Tiles.IO
        self.steps.append(step := TraceStep(number, op, label, times, device, is_io, origins))
        for codelet in step.codelets:
            if share := tile.ShareAttr.on(codelet):
                result = origins[codelet.output].allocation
                result.name = result.name or f"scratch of {share.path!r}"
        for allocation in dict.fromkeys(origin.allocation for origin in origins.values()):
            allocation.name = allocation.name or f"scratch of {label!r}"
            first = allocation.live_range.start if allocation.users else number
            allocation.live_range = range(first, number + 1)
            allocation.users.append(step)
