"""The pass that finds how much a step's loss counts for among those of other steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import graph
from ...dialects.exchange import HostStoreOp
from ...dialects.graph.expr import Expr
from ...dialects.graph.marks import SUMMED
from ...dialects.types import size_of
from ...support.conventions.training import LOSS_WEIGHT
from ...support.dims import Size, greatest
from ...support.dtypes import FLOAT64
from ..analysis.batch.dependence import BatchDependence, BatchKind
from ..analysis.blocks import main_block, outputs_of
from ..base import Pass
from ..decompose import decompose
from ..needs import A_LOSS, BEFORE_UPDATES, LOSS_AS_WRITTEN, PROGRAM
from ..utils.inline import inline_calls
from ..utils.rewriting import emitter_at
from ..utils.streams import loss_output
from .autodiff.rules import RULES

_FACTORING = graph.MulOp | graph.DivOp | graph.ViewOp | graph.CastOp


@dataclass(frozen=True)
class WeighLossPass(Pass):
    """Afterwards the IR says how the losses of several batches make the loss of all together.

    If `loss` is a sum over the batch, its output is marked `summed`. Any other is taken for a mean,
    and the output `loss.weight` is its divisor: the number of elements, of labels that count, or
    the sum of their class weights. Among several, a divisor that follows from the data is chosen.
    Where none is found, it is the batch size.

    A sum is a mean if a size from the batch's shape divides it. With `fixed-batch`, where exporters
    fold sizes, so does a literal that is a multiple of a batch size above 1.
    """

    name = "graph-weigh-loss"
    needs = (*PROGRAM, A_LOSS, LOSS_AS_WRITTEN, BEFORE_UPDATES)

    fixed_batch: bool = False

    def rewrite(self, module: ModuleOp) -> None:
        if LOSS_WEIGHT in outputs_of(block := main_block(module)):
            return
        inline_calls(module, block)
        decompose(module, kept=RULES)
        store, kinds = loss_output(block), BatchDependence(block)
        ops, count = list(_reduced_ops(block, store.value, kinds)), None
        if kinds[store.value] is BatchKind.SUM:
            counts = (self._count(x, store.value, kinds) for x in _divisors(ops, kinds))
            if (count := next(filter(None, counts), None)) is None:
                store.attributes[SUMMED] = UnitAttr()
                return
        emit = emitter_at(InsertPoint.before(store))
        ratios = (op for op in ops if isinstance(op, graph.DivOp) and size_of(op.rhs) == 1)
        if ratio := next((op for op in ratios if kinds[op.rhs] is BatchKind.SUM), None):
            weight = abs(Expr(ratio.rhs, emit).reshape().cast(FLOAT64))
            sums = [op for op in _reduced_ops(block, ratio.rhs, kinds) if kinds.reduces_batch(op)]
            if len(sums) == 1 and size_of(sums[0].result) == 1:
                # A batch without labels weighs nothing, though its divisor is kept above 0.
                weight = weight.where(weight.wrap(sums[0].result).reshape().ne(0))
        else:
            count = count or next(filter(None, map(kinds.count_of_mean, ops)), None)
            weight = Expr(emit.constant(count or greatest(kinds.batch, 1), FLOAT64), emit)
        emit.builder.insert(HostStoreOp(LOSS_WEIGHT, weight.value))

    def _count(self, divisor: SSAValue, total: SSAValue, kinds: BatchDependence) -> "Size | None":
        """The number of examples or elements that a divisor of the sum `total` stands for."""
        batch, op = kinds.batch, divisor.owner
        if self.fixed_batch and isinstance(batch, int) and isinstance(op, graph.ConstantOp):
            literal = op.array
            if batch > 1 and literal.size == 1 and float(literal.item()) % batch == 0:
                return batch
        return kinds.as_count(divisor, total)


def _divisors(ops: Sequence[graph.TensorOp], kinds: BatchDependence) -> Iterator[SSAValue]:
    """The factors without examples by which these ops divide, as `n` in `x * (1 / (2 * n))`."""
    work: list[tuple[SSAValue, bool]] = [(op.result, False) for op in ops]
    seen = set(work)
    while work:
        value, divides = work.pop()
        if divides:
            yield value
        op = value.owner
        if isinstance(op, _FACTORING) or (divides and isinstance(op, graph.AddOp | graph.SubOp)):
            for n, x in enumerate(op.operands):
                factor = x, divides != (isinstance(op, graph.DivOp) and n == 1)
                if kinds[x] is BatchKind.REPLICATED and factor not in seen:
                    seen.add(factor)
                    work.append(factor)


def _reduced_ops(block: Block, value: SSAValue, kinds: BatchDependence) -> Iterator[graph.TensorOp]:
    """The ops that lead from the batch's reductions to a value, the last one first."""
    needed = {value}
    for op in reversed(block.ops):
        if not (isinstance(op, graph.TensorOp) and op.result in needed):
            continue
        if kinds[op.result] in (BatchKind.SUM, BatchKind.MEAN):
            needed.update(op.operands)
            yield op
