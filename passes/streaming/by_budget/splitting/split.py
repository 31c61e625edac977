"""The pass that chooses which ops run on pieces."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.utils.hints import isa

from .....dialects import graph
from .....dialects.collectives import AllReduceOp
from .....dialects.graph import Combiner
from .....dialects.types import shape_of, size_of
from .....support.errors import OptionError
from ....analysis.blocks import entry_block, inner_blocks, inputs_of
from ....analysis.matching import is_lookup
from ....analysis.variables import variables_of, written_symbols
from ....base import Pass
from ....utils.rewriting import erase_dead
from .across import ACROSS, Joining
from .pieces import Division, Way, cuts_of, way_from, way_to
from .stretch import Pieces, Step, Writer

_HUGE = 4
"""A tensor that no weight divides is left whole unless it makes more pieces than this."""

_MOST_PIECES = 512

_CHEAP = graph.ElementwiseOp | graph.ViewOp


@dataclass(frozen=True)
class SplitTensorsPass(Pass):
    """Afterwards ops work on a variable of more than `elements` in pieces of about that many.

    A variable is divided along its first axis, on which it is contiguous. So are its gradient and
    its update, and what follows from it, such as logits and their loss. Other large tensors are
    divided along any axis that their op allows. Ops that follow each other finish one piece before
    they start the next. An op that cannot work on pieces gets their concatenation.
    """

    name = "graph-split-tensors"

    elements: int = 1 << 22

    def __post_init__(self) -> None:
        if self.elements < 1:
            raise OptionError(f"{self.name}: elements must be at least 1, got {self.elements}")

    def rewrite(self, module: ModuleOp) -> None:
        if (block := entry_block(module)) is not None:
            _Splitting(block, self.elements, variables_of(module)).run()


class _Splitting:
    def __init__(self, block: Block, limit: int, variables: dict[str, graph.VariableOp]):
        self._block, self._limit, self._variables = block, limit, variables
        self._pieces: dict[SSAValue, Pieces] = {}
        self._wanted: dict[SSAValue, Division] = {}
        """How the variables that they end up in are divided."""

        self._light: set[SSAValue] = set()
        """The large values that are spread out from small ones, such as a mask."""

        self._readable: dict[SSAValue, str] = {}
        """The reads of large variables that have not changed since."""

        self._reads: dict[str, list[SSAValue]] = defaultdict(list)
        self._stretch: dict[Operation, Step] = {}
        self._touched: dict[str, bool] = {}
        """The variables that the stretch uses, and whether it writes them."""

    def run(self) -> None:
        ops, split = list(self._block.ops), list[Operation]()
        for op in reversed(ops):
            self._pass_wish_on(op)
        for op in ops:
            if step := self._step_for(op):
                self._add(step)
                split.append(op)
            else:
                self._leave_whole(op)
            for symbol in written_symbols(op):
                for read in self._reads.pop(symbol, ()):
                    del self._readable[read]
        for op in reversed(split):
            Rewriter.erase_op(op)
        erase_dead(self._block.ops)

    def _is_large(self, value: SSAValue) -> bool:
        return isa(value.type, TensorType) and size_of(value) > self._limit

    def _divide(self, value: SSAValue, axis: int = 0) -> Division:
        return Division.even(value, axis, max(self._limit, size_of(value) // _MOST_PIECES))

    def _pass_wish_on(self, op: Operation) -> None:
        if isinstance(op, graph.AssignOp) and self._is_large(op.value):
            self._wanted[op.value] = self._divide(op.value)
        elif step := self._wished_step(op):
            for operand, division in zip(op.operands, step.way.operands, strict=True):
                if division and self._is_large(operand):
                    self._wanted.setdefault(operand, division)

    def _wished_step(self, op: Operation) -> Step | None:
        if not op.results or (wanted := self._wanted.get(op.results[0])) is None:
            return None
        if way := way_to(op, wanted):
            return Step(op, way)
        return self._across(op, 1, wanted) if isinstance(op, graph.ScatterOp) else None

    def _across(self, op: Operation, position: int, division: Division) -> Step | None:
        kind = ACROSS.get(type(op))
        if (
            kind is None
            or position != kind.POSITION
            or not (rule := kind(op, division.axis)).applies
        ):
            return None
        operands = [division if n == position else None for n in range(len(op.operands))]
        return Step(op, Way(operands, None if isinstance(rule, Joining) else division), rule)

    def _step_for(self, op: Operation) -> Step | None:
        return next((step for step in self._steps_for(op) if step and len(step.way) > 1), None)

    def _steps_for(self, op: Operation) -> Iterator[Step | None]:
        """The best first."""
        if isinstance(op, graph.AssignOp):
            if (pieces := self._pieces.get(op.value)) and pieces.division.axis == 0:
                yield Step(op, Way([pieces.division], None))
            return
        if isinstance(op, AllReduceOp) and self._is_large(op.input):
            pieces = self._pieces.get(op.input)
            yield (pieces and self._following(op, 0, pieces.division)) or self._wished_step(op)
        if not isinstance(op, graph.TensorOp):
            return
        for position, x in enumerate(op.operands):
            if x in self._readable and not is_lookup(op):
                yield self._following(op, position, self._divide(x))
        divided = [(n, x) for n, x in enumerate(op.operands) if x in self._pieces]
        for position, x in sorted(divided, key=lambda item: -size_of(item[1])):
            if self._is_large(x) or (isinstance(op, _CHEAP) and x.owner in self._stretch):
                step = self._following(op, position, self._pieces[x].division)
                # A running sum would hold a huge tensor all the while, and gain nothing.
                if step and not (isinstance(step.way.result, Combiner) and self._is_huge(op)):
                    yield step
        if self._is_large(op.result) and not (isinstance(op, graph.ViewOp) or self._spreads(op)):
            yield self._wished_step(op)
            if self._is_huge(op):
                yield self._first_step(op)

    def _following(self, op: Operation, position: int, division: Division) -> Step | None:
        way = way_from(op, position, division)
        return Step(op, way) if way else self._across(op, position, division)

    def _is_huge(self, op: graph.TensorOp) -> bool:
        return size_of(op.result) > _HUGE * self._limit

    def _first_step(self, op: graph.TensorOp) -> Step | None:
        """Along the outermost axis that is long enough. A convolution's users need all channels."""
        shape, count = shape_of(op.result), -(-size_of(op.result) // self._limit)
        axes = [cut.result for cut in cuts_of(op) if isinstance(cut.result, int)]
        axes = axes[:1] if isinstance(op, graph.ConvOp) else sorted(axes)
        axis = max(axes, key=lambda axis: min(shape[axis], count), default=None)
        way = None if axis is None else way_to(op, self._divide(op.result, axis))
        return None if way is None else Step(op, way)

    def _spreads(self, op: Operation) -> bool:
        if not isinstance(op, _CHEAP | graph.IotaOp | graph.ConstantOp):
            return False
        return all(x in self._light or not self._is_large(x) for x in op.operands)

    def _add(self, step: Step) -> None:
        op, first = step.op, next(iter(self._stretch.values()), step)
        # Replicas must finish one sum before they start the next, however they divide each.
        mixes = isinstance(op, AllReduceOp) and AllReduceOp in map(type, self._stretch)
        if len(first.way) != len(step.way) or mixes or self._disturbs(step):
            self._end_stretch(op)
        for position, division in enumerate(step.way.operands):
            operand = op.operands[position]
            held = self._pieces[operand].division if operand in self._pieces else None
            if held and (division is None or division.axis != held.axis):
                self._join(operand, op)
            elif operand.owner in self._stretch and (held is None or held != division):
                self._end_stretch(op)
        step.readable = [x for x in op.operands if x in self._readable]
        for operand in step.readable:
            self._touched.setdefault(self._readable[operand], False)
        if isinstance(op, graph.AssignOp):
            self._touched[op.symbol] = True
        elif isinstance(step.way.result, Division):
            self._pieces[op.results[0]] = Pieces(step.way.result)
        self._stretch[op] = step

    def _disturbs(self, step: Step) -> bool:
        """Whether it would write a piece of a variable that the stretch has yet to read."""
        op = step.op
        if not isinstance(op, graph.AssignOp) or op.symbol not in self._touched:
            return False
        return self._touched[op.symbol] or any(
            at and at.axis == 0 and at != step.way.operands[0]
            for other in self._stretch.values()
            for x, at in zip(other.op.operands, other.way.operands, strict=True)
            if x in other.readable and x.type == op.value.type
        )

    def _leave_whole(self, op: Operation) -> None:
        """The op stays where it is, and so runs ahead of a stretch that goes on past it."""
        for value in dict.fromkeys(inputs_of(op)):
            if value in self._pieces:
                self._join(value, op)
        if self._stretch and not self._may_overtake(op):
            self._end_stretch(op)
        if isinstance(op, graph.ReadOp) and self._is_large(op.result):
            self._readable[op.result] = op.symbol
            self._reads[op.symbol].append(op.result)
        elif isinstance(op, graph.TensorOp) and self._is_large(op.result) and self._spreads(op):
            self._light.add(op.result)
        for block in inner_blocks(op):
            _Splitting(block, self._limit, self._variables).run()

    def _may_overtake(self, op: Operation) -> bool:
        if any(operand.owner in self._stretch for operand in op.operands):
            return False
        if isinstance(op, graph.ReadOp):
            return not self._touched.get(op.symbol)
        if isinstance(op, graph.AssignOp):
            return op.symbol not in self._touched
        if isinstance(op, graph.ViewOp | graph.InitOp) or self._spreads(op):
            return True
        is_small = isinstance(op, graph.TensorOp) and not self._is_large(op.result)
        return is_small and not isinstance(op, graph.ContractionOp)

    def _writer(self, before: Operation) -> Writer:
        return Writer(before, self._pieces, self._light, self._variables)

    def _end_stretch(self, before: Operation) -> None:
        if self._stretch:
            self._writer(before).write(list(self._stretch.values()))
        self._stretch, self._touched = {}, {}

    def _join(self, value: SSAValue, before: Operation) -> None:
        self._end_stretch(before)
        self._writer(before).join(value)
