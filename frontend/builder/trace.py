"""The IR that a builder has made so far, and the contexts in which it makes more."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import FileLineColLoc, FunctionType, IntAttr, ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import graph
from ...dialects.graph.marks import COUNTS
from ...dialects.graph.ops.storage import ORDER, Order
from ...dialects.graph.placement import PLACEMENT
from ...dialects.module import MAIN, new_module
from ...dialects.names import to_ir
from ...dialects.types import tensor_type
from ...passes.analysis.counting import is_counting_kernel
from ...support.dtypes import Array
from .blame import users_line


@dataclass
class Frame:
    """A function that is being built."""

    block: Block = field(default_factory=Block)
    captured: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])
    """The extra argument for each value that the function takes from those around it."""

    scopes: Iterator[int] = field(default_factory=count)
    steps: Iterator[int] = field(default_factory=count)
    scope: int | None = None
    """The number of the `in_sequence` scope that is open."""

    is_sequential: bool = False
    shared_step: int | None = None
    """The last op's step, if that op and the next one may act in any order."""

    def next_order(self) -> Order | None:
        """The stated order of the next op, if it is inside a sequence."""
        if self.scope is None:
            return None
        if self.is_sequential or self.shared_step is None:
            step = next(self.steps)
        else:
            step = self.shared_step
        self.shared_step = None if self.is_sequential else step
        return Order(self.scope, step)


class Trace:
    """The module that a builder is making, and the stack of functions that are still open."""

    def __init__(self) -> None:
        self.library = new_module()
        """The variables and the finished functions."""

        self.bound: dict[str, Array] = {}
        self.placement = graph.Placement()
        self._frames = [Frame()]
        self._symbols: set[str] = set()
        self._functions: dict[tuple[str, FunctionType], list[func.FuncOp]] = {}
        point = InsertPoint.at_end(self._frames[0].block)
        self.emit = graph.Emitter(Builder(point, operation_insertion_handler=[self._stamp]))

    @property
    def is_in_function(self) -> bool:
        return len(self._frames) > 1

    def _stamp(self, op: Operation) -> None:
        self._locate(op)
        if order := self._frames[-1].next_order():
            op.attributes[ORDER] = graph.OrderAttr(order)

    def _locate(self, op: Operation) -> None:
        file, line = users_line()
        op.location = FileLineColLoc(to_ir(file), IntAttr(line), IntAttr(0))
        if self.placement != graph.Placement():
            op.attributes[PLACEMENT] = graph.PlacementAttr(self.placement)

    def at_top(self, op: Operation) -> SSAValue:
        """Adds an op to `@main` that only names a tensor, and so needs no order."""
        self._locate(op)
        self._frames[0].block.add_op(op)
        return op.results[0]

    def claim(self, name: str) -> None:
        """Reserves a name, which must be free."""
        if name in self._symbols:
            raise ValueError(f"the name {name!r} is taken; choose another")
        self._symbols.add(name)

    def fresh_name(self, stem: str) -> str:
        name = stem
        while name in self._symbols:
            name = f"{name}.{len(self._symbols)}"
        self.claim(name)
        return name

    def declare(self, name: str, array: Array, frozen: bool = False) -> graph.VariableOp:
        """Adds a variable that starts as this array. The trace takes the array over, uncopied."""
        if array.nbytes <= graph.MAX_LITERAL_BYTES:
            source = graph.LiteralAttr.of(array)
        else:
            source, self.bound[name] = graph.BoundAttr(), array
        variable = graph.VariableOp(name, tensor_type(array.shape, array.dtype), source, frozen)
        if name in self.bound and is_counting_kernel(array):
            variable.attributes[COUNTS] = UnitAttr()
        self.library.body.block.add_op(variable)
        return variable

    def constant(self, array: Array) -> SSAValue:
        if array.nbytes <= graph.MAX_LITERAL_BYTES or graph.LiteralAttr.of(array).is_splat:
            return self.emit(graph.ConstantOp(array))
        variable = self.declare(self.fresh_name("builder.constant"), array, frozen=True)
        return self.emit.builder.insert(graph.ReadOp(variable)).result

    def local(self, value: SSAValue) -> SSAValue:
        """The value as the open function sees it. One from an outer function is captured."""
        frame = self._frames[-1]
        block = value.owner if isinstance(value.owner, Block) else value.owner.parent
        if block is frame.block:
            return value
        if not any(block is outer.block for outer in self._frames):
            raise ValueError("a tensor made inside a function is used outside; return it instead")
        if value not in frame.captured:
            frame.captured[value] = frame.block.insert_arg(value.type, len(frame.block.args))
            frame.captured[value].name_hint = value.name_hint
        return frame.captured[value]

    @contextmanager
    def in_sequence(self, enabled: bool = True) -> Generator[None]:
        frame = self._frames[-1]
        outer = frame.scope, frame.is_sequential
        if enabled and frame.scope is None:
            frame.scope = next(frame.scopes)
        if frame.is_sequential:
            frame.shared_step = None
        frame.is_sequential = enabled
        try:
            yield
        finally:
            frame.scope, frame.is_sequential = outer

    @contextmanager
    def placed(self, placement: graph.Placement) -> Generator[None]:
        outer, self.placement = self.placement, placement
        try:
            yield
        finally:
            self.placement = outer

    @contextmanager
    def inside(self, block: Block) -> Generator[None]:
        builder = self.emit.builder
        outer, builder.insertion_point = builder.insertion_point, InsertPoint.at_end(block)
        try:
            yield
        finally:
            builder.insertion_point = outer

    @contextmanager
    def new_frame(self) -> Generator[Frame]:
        """Opens a function. Its calls may be placed anywhere, so its ops start out unplaced."""
        is_sequential = self._frames[-1].is_sequential
        self._frames.append(frame := Frame())
        try:
            unplaced = self.placed(graph.Placement())
            with self.inside(frame.block), self.in_sequence(is_sequential), unplaced:
                yield frame
        finally:
            self._frames.pop()

    def define(self, name: str, block: Block, results: Sequence[SSAValue]) -> func.FuncOp:
        """Adds a function with this body, or returns an equal one of that name if there is one."""
        block.add_op(func.ReturnOp(*results))
        type = FunctionType.from_lists(block.arg_types, [result.type for result in results])
        body, namesakes = Region(block), self._functions.setdefault((name, type), [])
        for function in namesakes:
            if function.body.is_structurally_equivalent(body):
                return function
        namesakes.append(func.FuncOp(self.fresh_name(f"fn.{name}"), type, body, "private"))
        self.library.body.block.add_op(namesakes[-1])
        return namesakes[-1]

    def module(self) -> ModuleOp:
        """A copy of the whole program, which later building does not change."""
        module, body = self.library.clone(), Block()
        values: dict[SSAValue, SSAValue] = {}
        body.add_ops([*(op.clone(values) for op in self._frames[0].block.ops), func.ReturnOp()])
        module.body.block.add_op(func.FuncOp(MAIN, ((), ()), Region(body)))
        return module
