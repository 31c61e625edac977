"""Finding the batch, and following it through a block."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph
from ...dialects.graph import Combiner
from ...dialects.types import encoding_of, is_tensor, shape_of, size_of
from ..analysis.blocks import inputs_of
from ..analysis.invariants import Invariants
from ..analysis.tiling import BATCH_RULES, Cut


@dataclass(frozen=True)
class BatchAxis:
    """Position `i` on the axis belongs to the example `i // stride % batch size`."""

    axis: int
    stride: int = 1


@dataclass(frozen=True)
class Split:
    """How an op runs on a micro-batch: a `Cut`, at the strides that the batch has here."""

    operands: Sequence[BatchAxis | None]
    result: BatchAxis | Combiner
    counter: int | None = None


class BatchAxes:
    """Chooses the ops that run on micro-batches. Any choice gives the right results.

    An operand that does not lie as its user's split wants it is joined and cut anew.
    """

    def __init__(
        self,
        block: Block,
        inputs: dict[SSAValue, int],
        learned: Callable[[Operation], bool],
        invariants: Invariants,
        allows: Callable[[Operation, Split], bool],
    ):
        """`learned` knows the reads of weights that train, and `allows` may refuse a split."""
        self.size = next(shape_of(x)[axis] for x, axis in inputs.items())
        self.splits: dict[Operation, Split] = {}
        self._axes = {x: BatchAxis(axis) for x, axis in inputs.items()}
        self._allows, self._invariants = allows, invariants
        self._heavy: set[SSAValue] = set()
        """The values that depend on a trained weight, a product, or an op that enlarges a batch."""

        ops = list(block.ops)
        for op in ops:
            self._follow(op)
            if learned(op) or self._is_heavy(op):
                self._heavy.update(op.results)
        leads_to_heavy = set(self._heavy)
        for op in reversed(ops):
            if leads_to_heavy.isdisjoint(op.results):
                self._follow_back(op)
                continue
            leads_to_heavy.update(inputs_of(op))
            if self._heavy.isdisjoint(op.results) and self._is_awaited(op):
                # Such as the count of labels in a mean, for which no gradient should wait.
                del self.splits[op]
            else:
                self._follow_back(op)

    def wanted_by(self, user: Operation, position: int) -> BatchAxis | None:
        split = self.splits.get(user)
        return split.operands[position] if split and position != split.counter else None

    def _follow(self, op: Operation) -> None:
        """Splits the op along the axis that most of its batched operands have."""
        batched = [x for x in inputs_of(op) if x in self._axes]
        if not batched:
            return

        def matched(split: Split) -> tuple[int, int]:
            pairs = zip(op.operands, split.operands, strict=True)
            fitting = [x for x, axis in pairs if axis and self._axes.get(x) == axis]
            return sum(size_of(x) for x in fitting if x in self._heavy), sum(map(size_of, fitting))

        strides = dict.fromkeys(self._axes[x].stride for x in batched)
        splits = (self._split(op, cut, Fraction(n)) for cut in _cuts(op) for n in strides)
        best = max((split for split in splits if split), key=matched, default=None)
        if best is None or not any(matched(best)):
            self._guess(op, batched[0])
            return
        if self._allows(op, best):
            self.splits[op] = best
        if isinstance(best.result, BatchAxis):
            self._axes.update(dict.fromkeys(op.results, best.result))

    def _guess(self, op: Operation, operand: SSAValue) -> None:
        """After an op that runs whole, the batch is where it was, or on an axis of its size."""
        before, old = self._axes[operand], shape_of(operand)
        for result in filter(is_tensor, op.results):
            shape = shape_of(result)
            if len(shape) == len(old) and shape[before.axis] == old[before.axis]:
                self._axes[result] = before
            elif self.size in shape:
                self._axes[result] = BatchAxis(shape.index(self.size))

    def _is_heavy(self, op: Operation) -> bool:
        inputs = list(inputs_of(op))
        if not self._heavy.isdisjoint(inputs):
            return True
        largest = max((size_of(x) for x in inputs if x in self._axes), default=None)
        if largest is None:
            return False
        grows = any(size_of(result) > largest for result in filter(is_tensor, op.results))
        return grows or isinstance(op, graph.ContractionOp)

    def _demands(self, op: Operation) -> set[BatchAxis | None]:
        return {self.wanted_by(use.operation, use.index) for x in op.results for use in x.uses}

    def _is_awaited(self, op: Operation) -> bool:
        """Whether some user would have to wait for all of the op's micro-batches."""
        return op in self.splits and self._demands(op) != {self.splits[op].result}

    def _follow_back(self, op: Operation) -> None:
        """Splits an op on no batch, such as a dropout mask, if all users take the same slices."""
        if op in self.splits or len(demands := self._demands(op)) != 1:
            return
        (wanted,) = demands
        is_source = isinstance(op, graph.InitOp)
        if wanted is None or (op.results[0] in self._axes and not is_source):
            return
        if self._invariants.is_worth_materializing(op.results[0]):
            return
        for cut in _cuts(op):
            split = cut.result == wanted.axis and self._split(op, cut, wanted.stride / cut.scale)
            if split and self._allows(op, split):
                self.splits[op] = split
                return

    def _split(self, op: Operation, cut: Cut, stride: Fraction) -> Split | None:
        """The cut, if each of its axes holds whole batches at this stride."""
        pairs = zip(op.operands, cut.operands, strict=True)
        places = [(x, axis, stride) for x, axis in pairs if axis is not None]
        if isinstance(cut.result, int):
            places.append((op.results[0], cut.result, stride * cut.scale))
        for x, axis, step in places:
            if step.denominator != 1 or shape_of(x)[axis] % (step * self.size) or encoding_of(x):
                return None
        operands = [None if axis is None else BatchAxis(axis, int(stride)) for axis in cut.operands]
        if isinstance(cut.result, Combiner):
            return Split(operands, cut.result)
        return Split(operands, BatchAxis(cut.result, int(stride * cut.scale)), cut.counter)


def _cuts(op: Operation) -> Iterator[Cut]:
    tensors = filter(is_tensor, (*op.operands, *op.results))
    if type(op) in BATCH_RULES and all(map(size_of, tensors)):
        yield from BATCH_RULES[type(op)](op)
