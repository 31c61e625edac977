"""Following the batch through a block, to find the ops that can run on micro-batches."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph
from ...dialects.graph import Combiner
from ...dialects.types import encoding_of, is_tensor, most_elements_of, shape_of
from ...support.dims import Size, exactly
from ...support.dtypes import Shape
from ..analysis.blocks import inputs_of
from ..analysis.invariants import Invariants
from ..analysis.tiling import TILING_RULES, OpTiling, TilingAxis, can_be_tiled
from ..analysis.variables import variables_of


@dataclass(frozen=True)
class BatchPartition:
    """Where the batch lies in a tensor, and so how the tensor is cut into micro-batches.

    Position `i` on the axis belongs to the example `i // stride % batch size`.
    """

    axis: int
    stride: Size = 1

    @property
    def step(self) -> int:
        """The positions of one example on the axis that `unmerged` gives."""
        return self.stride if isinstance(self.stride, int) else 1

    def unmerged(self, shape: Shape, examples: int) -> tuple[Shape, int]:
        """A reshaping in which the examples lie one after the other on an axis, and that axis.

        That axis is static: an open stride becomes an axis of its own.
        """
        outer = shape[self.axis] // (examples * self.stride)
        before = shape[: self.axis] + (() if outer == 1 else (outer,))
        inner = () if isinstance(self.stride, int) else (self.stride,)
        return (*before, examples * self.step, *inner, *shape[self.axis + 1 :]), len(before)


BatchOpTiling = OpTiling[BatchPartition]


class BatchPropagation:
    """The tiling of each op that runs on micro-batches, by propagating partitions through a block.

    A forward sweep follows the batch from the inputs. A backward sweep adds the ops whose users
    all want the same slices, and drops cheap ops that would only make others wait. Any choice gives
    the right results: an operand whose partition does not suit its user is joined and cut anew.
    """

    def __init__(
        self,
        module: ModuleOp,
        block: Block,
        inputs: dict[SSAValue, int],
        allows: Callable[[Operation, BatchOpTiling], bool],
    ):
        """`inputs` hold the batch on the given axes, and `allows` may refuse a tiling."""
        self.size = int(next(shape_of(x)[axis] for x, axis in inputs.items()))
        self.tilings: dict[Operation, BatchOpTiling] = {}
        self._partitions = {x: BatchPartition(axis) for x, axis in inputs.items()}
        self._allows, self._invariants = allows, Invariants(module)
        self._heavy: set[SSAValue] = set()
        """The values that depend on a trained weight, a product, or an op that enlarges a batch."""

        ops = list(block.ops)
        weights = {symbol for symbol, op in variables_of(module).items() if op.trainable}
        for op in ops:
            self._follow(op)
            if (isinstance(op, graph.ReadOp) and op.symbol in weights) or self._is_heavy(op):
                self._heavy.update(op.results)
        leads_to_heavy = set(self._heavy)
        for op in reversed(ops):
            if leads_to_heavy.isdisjoint(op.results):
                self._follow_back(op)
                continue
            leads_to_heavy.update(inputs_of(op))
            if self._heavy.isdisjoint(op.results) and self._is_awaited(op):
                # No gradient should wait for cheap work, such as the count of labels in a mean.
                del self.tilings[op]
            else:
                self._follow_back(op)

    def wanted_by(self, user: Operation, position: int) -> BatchPartition | None:
        """The partition in which a tiled op takes an operand, or None if it takes it whole."""
        tiling = self.tilings.get(user)
        return tiling.operands[position] if tiling and position != tiling.counter else None

    def _follow(self, op: Operation) -> None:
        """Tiles the op along the axis that suits most elements of its batched operands."""
        batched = [x for x in inputs_of(op) if x in self._partitions]
        if not batched:
            return

        def matched(tiling: BatchOpTiling) -> tuple[int, int]:
            pairs = zip(op.operands, tiling.operands, strict=True)
            fitting = [x for x, axis in pairs if axis and self._partitions.get(x) == axis]
            heavy = [x for x in fitting if x in self._heavy]
            return sum(map(most_elements_of, heavy)), sum(map(most_elements_of, fitting))

        strides = dict.fromkeys(self._partitions[x].stride for x in batched)
        held = {self._partitions[x].axis for x in batched}
        axes = (along for along in _tiling_axes(op) if not held.isdisjoint(along.operands))
        options = (self._tiling(op, along, n) for along in axes for n in strides)
        best = max(filter(None, options), key=matched, default=None)
        if best is None or not any(matched(best)):
            self._guess(op, batched[0])
            return
        if self._allows(op, best):
            self.tilings[op] = best
        if isinstance(best.result, BatchPartition):
            self._partitions.update(dict.fromkeys(op.results, best.result))

    def _guess(self, op: Operation, operand: SSAValue) -> None:
        """Guesses the partitions of an untiled op's results: the old axis, or one of batch size."""
        before, old = self._partitions[operand], shape_of(operand)
        for result in filter(is_tensor, op.results):
            shape = shape_of(result)
            if len(shape) == len(old) and shape[before.axis] == old[before.axis]:
                self._partitions[result] = before
            elif self.size in shape:
                self._partitions[result] = BatchPartition(shape.index(self.size))

    def _is_heavy(self, op: Operation) -> bool:
        inputs = list(inputs_of(op))
        if not self._heavy.isdisjoint(inputs):
            return True
        largest = max((most_elements_of(x) for x in inputs if x in self._partitions), default=None)
        if largest is None:
            return False
        grows = any(most_elements_of(x) > largest for x in filter(is_tensor, op.results))
        return grows or isinstance(op, graph.ContractionOp)

    def _demands(self, op: Operation) -> set[BatchPartition | None]:
        return {self.wanted_by(use.operation, use.index) for x in op.results for use in x.uses}

    def _is_awaited(self, op: Operation) -> bool:
        """Whether some user would have to wait for all of the op's micro-batches."""
        return op in self.tilings and self._demands(op) != {self.tilings[op].result}

    def _follow_back(self, op: Operation) -> None:
        """Tiles an op that reads no batch, such as a dropout mask, if all users slice it alike."""
        if op in self.tilings or len(demands := self._demands(op)) != 1:
            return
        (wanted,) = demands
        is_batched = op.results[0] in self._partitions and not isinstance(op, graph.InitOp)
        if wanted is None or is_batched or self._invariants.is_worth_materializing(op.results[0]):
            return
        for along in (x for x in _tiling_axes(op) if x.result == wanted.axis):
            stride = along.in_operands(wanted.stride)
            tiling = self._tiling(op, along, stride) if stride else None
            if tiling and self._allows(op, tiling):
                self.tilings[op] = tiling
                return

    def _tiling(self, op: Operation, along: TilingAxis, stride: Size) -> BatchOpTiling | None:
        """The tiling along an axis, if that holds whole batches at this stride in each tensor."""
        operands = [None if n is None else BatchPartition(n, stride) for n in along.operands]
        if isinstance(along.result, Combiner):
            tiling = BatchOpTiling(operands, along.result)
        elif scaled := along.in_result(stride):
            tiling = BatchOpTiling(operands, BatchPartition(along.result, scaled), along.counter)
        else:
            return None
        for x, at in zip((*op.operands, op.results[0]), (*operands, tiling.result), strict=True):
            if isinstance(at, BatchPartition) and (
                exactly(shape_of(x)[at.axis], at.stride * self.size) is None or encoding_of(x)
            ):
                return None
        return tiling


def _tiling_axes(op: Operation) -> Iterable[TilingAxis]:
    return TILING_RULES[type(op)](op) if can_be_tiled(op) else ()
