"""Buffers, the strided views that bufferization handles, and the builder of tile ops on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
from xdsl.dialects.builtin import LocationAttr, ModuleOp, UnknownLoc
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...dialects import graph, tile
from ...dialects.graph.placement import place
from ...dialects.strided import Layout, merge_axes
from ...dialects.syntax import integers
from ...dialects.types import dtype_of
from ...passes.analysis.memory.aliasing import Place
from ...support.dims import Size
from ...support.dtypes import Array, DType, Shape
from .vertices import vertex_extents


@dataclass(frozen=True)
class Buffer:
    """A strided view of a memref. Views compose here, so an operand needs just one `tile.view`."""

    root: SSAValue
    layout: Layout
    moves: tuple[tile.Move, ...] = ()
    """Loop indices that shift the layout, each with its step."""

    @staticmethod
    def whole(root: SSAValue) -> "Buffer":
        return Buffer(root, tile.layout_of(root))

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def dtype(self) -> DType:
        return dtype_of(self.root)

    def viewed(self, layout: Layout) -> "Buffer":
        return Buffer(self.root, layout, self.moves)

    def select(self, axes: Sequence[int]) -> "Buffer":
        return self.viewed(self.layout.select(axes))

    def broadcast(self, shape: Shape) -> "Buffer":
        return self.viewed(self.layout.broadcast(shape))

    def slice(self, axis: int, start: Size, size: Size) -> "Buffer":
        return self.viewed(self.layout.slice(axis, start, size))

    def reshape(self, shape: Shape) -> "Buffer | None":
        """The same elements in another shape, or None if no strides can express that."""
        layout = self.layout.reshape(shape)
        return layout and self.viewed(layout)

    def overlaps(self, other: "Buffer") -> bool:
        mine, theirs = (Place(b.root, b.layout, b.moves) for b in (self, other))
        return mine.overlaps(theirs)


def merge_leading(buffers: Sequence[Buffer], count: int) -> list[Buffer]:
    """Merges the first `count` axes, which the buffers share, as far as all their strides allow."""
    merged = merge_axes([buffer.layout.select(range(count)) for buffer in buffers])
    return [
        b.viewed(Layout(m.shape + b.shape[count:], m.strides + b.layout.strides[count:], m.offset))
        for b, m in zip(buffers, merged, strict=True)
    ]


class Variables:
    """The module's tile variables, to which bufferization adds one for each distinct constant."""

    def __init__(self, module: ModuleOp):
        self._block = module.body.block
        self.is_for_chip = tile.ChipAttr.on(module) is not None
        self.by_symbol = {
            op.sym_name.data: op for op in module.ops if isinstance(op, tile.VariableOp)
        }

    def constant(self, array: Array) -> tile.VariableOp:
        literal = graph.LiteralAttr.of(array)
        # Programs share variables by name, so the name must follow from the contents.
        dtype, data = literal.data
        name = f"constant.{sha256(dtype.encode() + data).hexdigest()[:16]}"
        if name not in self.by_symbol:
            type = tile.memref_type(Layout.dense(literal.elements.shape), array.dtype)
            variable = self.by_symbol[name] = tile.VariableOp(name, type, literal, frozen=True)
            first = self._block.first_op
            assert first is not None
            self._block.insert_op_before(variable, first)
        return self.by_symbol[name]


class StepBuilder:
    """A builder that appends tile ops to one block, and takes their operands as `Buffer`s."""

    def __init__(self, block: Block, variables: Variables, outer: "StepBuilder | None" = None):
        self.block, self._variables = block, variables
        self._roots: dict[str, SSAValue] = {} if outer is None else dict(outer._roots)
        self._views: dict[Buffer, SSAValue] = {}
        self.label = ""
        """The name of the next steps in profiles and errors."""

        self.placement = graph.Placement()
        """The device and the tile set of the next steps, if the module is for a chip."""

        self.location: LocationAttr = UnknownLoc()
        """The location of the next ops, which carries the origin of the op that they stem from."""

    @property
    def is_for_chip(self) -> bool:
        return self._variables.is_for_chip

    def inside(self, region: Region) -> "StepBuilder":
        """A builder for the body of a loop or a branch that this one has added."""
        return StepBuilder(region.block, self._variables, self)

    def add(self, op: Operation) -> None:
        if self._variables.is_for_chip and not isinstance(op, tile.StorageOp | tile.ViewOp):
            place(op, device=self.placement.device, tiles=self.placement.tiles)
        op.location = self.location
        self.block.add_op(op)

    def alloc(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Buffer:
        """Scratch memory whose axes lie in `order`, from outermost to innermost."""
        stored = shape if order is None else tuple(shape[axis] for axis in order)
        self.add(op := tile.AllocOp(tile.memref_type(Layout.dense(stored), dtype)))
        return Buffer(op.result, Layout.dense(shape, order))

    def state(self, symbol: str) -> Buffer:
        if symbol not in self._roots:
            self.add(op := tile.StateOp(self._variables.by_symbol[symbol]))
            self._roots[symbol] = op.result
        return Buffer.whole(self._roots[symbol])

    def assigned_by(self, op: graph.AssignOp | graph.AssignPartOp) -> Buffer:
        """The variable's storage, or the part of it, that an assignment writes."""
        whole = self.state(op.symbol)
        if isinstance(op, graph.AssignOp):
            return whole
        return whole.slice(0, op.positions.start, len(op.positions))

    def variable(self, symbol: str) -> tile.VariableOp | None:
        return self._variables.by_symbol.get(symbol)

    def constant(self, array: Array) -> Buffer:
        stored = self.state(self._variables.constant(array).sym_name.data)
        if stored.layout.size == 1:
            return stored.select([]).broadcast(array.shape)
        return stored.viewed(Layout.dense(array.shape))

    def operand(self, buffer: Buffer) -> SSAValue:
        """A memref for the buffer: its root if it is the whole, or else a `tile.view`."""
        if buffer == Buffer.whole(buffer.root):
            return buffer.root
        if buffer not in self._views:
            self.add(view := tile.ViewOp(buffer.root, buffer.layout, buffer.moves))
            self._views[buffer] = view.result
        return self._views[buffer]

    def compute(
        self,
        kind: type[tile.CodeletOp],
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        properties: Mapping[str, Attribute | None] | None = None,
        body: Region | None = None,
    ) -> None:
        """Adds a compute set of one codelet, cut into vertices."""
        codelet = kind(
            [*map(self.operand, inputs)], [*map(self.operand, outputs)], properties, body
        )
        if codelet.extents:
            codelet.vertex = integers(map(int, vertex_extents(codelet)))
        self.add(tile.ComputeSetOp(self.label, [codelet]))

    def copy(self, source: Buffer, destination: Buffer) -> None:
        """Adds a copy, unless the elements lie there already. An overlap goes through scratch."""
        if source == destination or destination.layout.size == 0:
            return
        if source.overlaps(destination):
            source = self.copied(source)
        self.add(tile.CopyOp(self.label, self.operand(source), self.operand(destination)))

    def copied(self, source: Buffer, order: Sequence[int] | None = None) -> Buffer:
        """A new scratch buffer with a copy of the source."""
        copy = self.alloc(source.shape, source.dtype, order)
        self.copy(source, copy)
        return copy

    def fill(self, buffer: Buffer, value: float) -> None:
        if buffer.layout.size != 0:
            self.copy(
                self.constant(np.asarray(value, buffer.dtype)).broadcast(buffer.shape), buffer
            )

    def reshaped(self, buffer: Buffer, shape: Shape, order: Sequence[int] | None = None) -> Buffer:
        """A view of the buffer in another shape, or else of a copy that lies in `order`."""
        view = buffer.reshape(shape) or self.copied(buffer, order).reshape(shape)
        assert view is not None
        return view

    def row_major(self, buffer: Buffer) -> Buffer:
        return buffer if buffer.layout.is_row_major else self.copied(buffer)
