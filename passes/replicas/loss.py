"""Turning the loss of a replica's examples into its share of the whole batch's loss."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import graph
from ...dialects.exchange import HostStoreOp
from ...dialects.exchange.collectives import replicas_of
from ...dialects.graph import Combiner
from ...dialects.graph.expr import Expr
from ...dialects.names import TENSOR_NAME
from ...dialects.types import dtype_of, size_of
from ...support.conventions.training import ACTIVE, LOSS_WEIGHT
from ...support.dtypes import INT64, is_float
from ..analysis.batch.dependence import BatchDependence, BatchKind
from ..analysis.blocks import main_block, outputs_of
from ..analysis.variables import variables_of
from ..decompose import decompose
from ..needs import A_LOSS, BEFORE_GRADIENTS, BEFORE_REDUCTION, LOSS_AS_WRITTEN, PROGRAM
from ..training.autodiff.rules import RULES
from ..utils.inline import inline_calls
from ..utils.rewriting import emitter_at, emitter_for, erase_dead, inherit
from ..utils.streams import loss_output
from .conventions import ReplicaPass, ReplicaVariables, summed

_REDUCED = BatchKind.SUM, BatchKind.MEAN
_SEED_STRIDE = 0x2545F4914F6CDD1D
"""The distance between two replicas' seeds, far beyond that between any which users pick."""


@dataclass(frozen=True)
class ShareLossPass(ReplicaPass):
    """Afterwards the replicas' outputs `loss` add up to the loss of all their examples.

    A loss that holds a mean over the batch, or a ratio of sums over it, has the value that it would
    on the whole batch: counts are all-reduced, and a term without examples counts once. Any other
    loss is summed as it is. A replica whose `@training.active` is 0 adds no examples. Each replica
    draws random numbers of its own. An output `loss.weight` is the sum over the replicas.
    """

    name = "graph-share-loss"
    needs = (*PROGRAM, A_LOSS, LOSS_AS_WRITTEN, BEFORE_GRADIENTS, BEFORE_REDUCTION)
    is_essential = True

    def rewrite(self, module: ModuleOp) -> None:
        if self.replicas == 1 or ACTIVE in variables_of(module) or replicas_of(module) > 1:
            return
        block = main_block(module)
        inline_calls(module, block)
        decompose(module, kept=RULES)
        replica = ReplicaVariables(module)
        for op in [op for op in block.walk() if isinstance(op, graph.RandomOp)]:
            emit = emitter_for(op)
            op.operands[0] = (Expr(op.seed, emit) + replica.rank(emit) * _SEED_STRIDE).value
        _Sharing(block, self.replicas, replica).rewrite(loss_output(block))
        if store := outputs_of(block).get(LOSS_WEIGHT):
            own = Expr(store.value, emit := emitter_at(InsertPoint.before(store)))
            counted = own.where(replica.active(emit) > 0)
            store.operands[0] = summed(counted, self.replicas, LOSS_WEIGHT).value
        erase_dead(block.ops)


class _Sharing:
    """Builds two forms of each value that follows the batch's reductions.

    The `whole` is the value on the whole batch, and the replicas' `shares` add up to that. The
    forms that the loss does not need are dead code.
    """

    def __init__(self, block: Block, replicas: int, replica: ReplicaVariables):
        self._block, self._replicas, self._replica = block, replicas, replica
        self._kinds = BatchDependence(block)
        self._shares: dict[SSAValue, Expr] = {}
        self._wholes: dict[SSAValue, Expr] = {}
        self._origin: Operation
        self._emit = emitter_at(InsertPoint.at_end(block), lambda op: inherit(op, self._origin))

    def rewrite(self, store: HostStoreOp) -> None:
        is_mean = self._kinds[store.value] is BatchKind.MEAN
        for op in list(self._block.ops) if is_mean else ():
            if isinstance(op, graph.TensorOp) and self._kinds[op.result] in _REDUCED:
                self._move(InsertPoint.after(op), op)
                self._wholes[op.result], self._shares[op.result] = self._forms(op)
        owner = store.value.owner
        self._move(InsertPoint.before(store), owner if isinstance(owner, Operation) else store)
        loss = self._shares[store.value] if is_mean else self._counted(self._tensor(store.value))
        store.operands[0] = loss.value

    def _move(self, point: InsertPoint, origin: Operation) -> None:
        self._emit.builder.insertion_point, self._origin = point, origin

    def _tensor(self, value: SSAValue) -> Expr:
        return Expr(value, self._emit)

    def _counted(self, x: Expr) -> Expr:
        """The value on an active replica, and zero on any other."""
        return x.where(self._replica.active(self._emit) > 0)

    def _total(self, x: Expr) -> Expr:
        return summed(self._counted(x), self._replicas)

    def _whole(self, value: SSAValue) -> Expr:
        return self._wholes.get(value) or self._tensor(value)

    def _share(self, value: SSAValue) -> Expr:
        return self._shares.get(value) or self._tensor(value) / self._replicas

    def _forms(self, op: graph.TensorOp) -> tuple[Expr, Expr]:
        """The whole and the share of an op's result."""
        result = self._tensor(op.result)
        if self._kinds.reduces_batch(op):
            share = self._counted(result)
            if self._kinds[op.result] is BatchKind.MEAN:
                count = self._tensor(self._emit.constant(size_of(op.operands[0]), INT64))
                wide = share.widen()
                fraction = count.cast(wide.dtype) / self._total(count).cast(wide.dtype)
                share = (wide * fraction).cast(result.dtype)
            return summed(share, self._replicas), share
        wholes = [*map(self._whole, op.operands)]
        if self._kinds.divides_by_count(op):
            wholes[1] = self._total(wholes[1])
        whole = self._copy(op, wholes)
        if not (linear := self._linear_operands(op)):
            is_summed = self._kinds[op.result] is BatchKind.SUM
            return whole, self._counted(result) if is_summed else whole / self._replicas
        shares = (self._share(x) if n in linear else wholes[n] for n, x in enumerate(op.operands))
        return whole, self._copy(op, list(shares))

    def _linear_operands(self, op: graph.TensorOp) -> Sequence[int]:
        """The operands whose shares give the result's share. These spare a collective."""
        if not all(is_float(dtype_of(x)) for x in (*op.operands, op.result)):
            return ()
        if isinstance(op, graph.MulOp):
            kinds = [self._kinds[x] for x in op.operands]
            return [kinds.index(BatchKind.SUM if BatchKind.SUM in kinds else BatchKind.MEAN)]
        if isinstance(op, graph.ReduceOp):
            return [0] if op.combiner.data in (Combiner.SUM, Combiner.MEAN) else ()
        if isinstance(op, graph.ViewOp | graph.CastOp | graph.NegOp | graph.DivOp):
            return [0]
        is_sum = isinstance(op, graph.AddOp | graph.SubOp | graph.ConcatOp)
        return range(len(op.operands)) if is_sum else ()

    def _copy(self, op: graph.TensorOp, operands: Sequence[Expr]) -> Expr:
        copy = op.clone()
        copy.operands = [operand.value for operand in operands]
        copy.attributes.pop(TENSOR_NAME, None)
        return self._tensor(self._emit(copy))
