"""Rebuilding a block by a plan: segment after segment, as clones or as loops."""

from collections.abc import Sequence
from itertools import groupby

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.graph import Combiner, place
from ...dialects.graph.expr import concat
from ...dialects.types import dtype_of, shape_of, tensor_type
from ..analysis.blocks import end_of, inputs_of
from ..analysis.matching import splat_of
from ..utils.rewriting import erase_dead, pass_name_on
from .cloning import MicroBatch, Writer, unmerged
from .plan import Plan
from .segments import Segment


class Serializer:
    """Appends the new order to the block, and then erases the ops that were split."""

    def __init__(self, block: Block, plan: Plan, is_dynamic: bool, is_isomorphic: bool):
        self._block, self._plan = block, plan
        self._is_dynamic, self._is_isomorphic = is_dynamic, is_isomorphic
        self._writer = Writer(end_of(block))
        self._wholes: dict[SSAValue, SSAValue] = {}
        self._own = [dict[SSAValue, SSAValue]() for _ in plan.pieces]
        self._continued = {op: value for value, op in plan.openers.items()}

    def run(self) -> None:
        for segment in self._plan.segments:
            early, rest = segment.divided()
            self._keep(early)
            if segment.inside:
                (self._loop if self._plan.policy.loops else self._unroll)(segment, rest)
        for old, new in self._wholes.items():
            assert isinstance(old.owner, Operation)
            if old is old.owner.results[0]:
                pass_name_on(old.owner, new)
            new.name_hint = old.name_hint
            old.replace_all_uses_with(new)
        for op in reversed([op for segment in self._plan.segments for op in segment.inside]):
            Rewriter.erase_op(op)
        erase_dead(self._block.ops)

    def _keep(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            op.detach()
            Rewriter.insert_op(op, end_of(self._block))

    def _unroll(self, segment: Segment, rest: Sequence[Operation]) -> None:
        pending = dict.fromkeys(self._plan.needed_whole(segment))
        carried = self._initial(list(pending))
        outside = [op for op in rest if op not in segment.inside]
        for piece, own in zip(self._plan.pieces, self._own, strict=True):
            writer = Writer(end_of(self._block), piece.number)
            batch = MicroBatch(
                self._plan, piece, writer, self._wholes, own, carried, self._is_dynamic
            )
            is_open = not self._is_isomorphic and piece is self._plan.pieces[-1]
            for op in rest if is_open else segment.inside:
                if op in segment.inside:
                    batch.copy(op, self._continued.get(op))
                    continue
                for value in [x for x in dict.fromkeys(inputs_of(op)) if x in pending]:
                    batch.hand_over(value)
                    self._complete(value, carried)
                    del pending[value]
                self._keep([op])
            for value in pending:
                batch.hand_over(value)
        for value in pending:
            self._complete(value, carried)
        self._keep(outside if self._is_isomorphic else [])

    def _loop(self, segment: Segment, rest: Sequence[Operation]) -> None:
        """One loop for each size of micro-batch."""
        values, first = self._plan.needed_whole(segment), next(iter(segment.inside))
        carried = self._initial(values)
        phase, device = self._plan.policy.segment_key(first)
        for _, group in groupby(self._plan.pieces, lambda piece: piece.size):
            piece, *others = group
            body = Block(arg_types=[IndexType(), *(x.type for x in carried.values())])
            index, *arguments = body.args
            index.name_hint = "micro_batch"
            inner = dict[SSAValue, SSAValue](zip(carried, arguments, strict=True))
            writer = Writer(InsertPoint.at_end(body))
            batch = MicroBatch(self._plan, piece, writer, self._wholes, {}, inner, True, index)
            for op in segment.inside:
                batch.copy(op, self._continued.get(op))
            for value in values:
                batch.hand_over(value)
            body.add_op(scf.YieldOp(*inner.values()))
            numbers = (piece.number, piece.number + 1 + len(others), 1)
            start, stop, step = (arith.ConstantOp(IntegerAttr(n, IndexType())) for n in numbers)
            loop = scf.ForOp(start, stop, step, list(carried.values()), body)
            loop.location = first.location
            for op in (start, stop, step, loop):
                place(op, phase=phase, device=device)
                Rewriter.insert_op(op, end_of(self._block))
            carried = dict[SSAValue, SSAValue](zip(carried, loop.results, strict=True))
        for value in values:
            self._complete(value, carried)
        self._keep([op for op in rest if op not in segment.inside])

    def _initial(self, values: Sequence[SSAValue]) -> dict[SSAValue, SSAValue]:
        """What the first micro-batch takes over, for those values that are built step by step."""
        plan, carried = self._plan, dict[SSAValue, SSAValue]()
        for value in values:
            at, combiner, shape = plan.split_of(value).result, None, shape_of(value)
            if isinstance(at, Combiner):
                if (opener := plan.openers.get(value)) is None:
                    continue
                if isinstance(opener, graph.ScatterOp) and splat_of(opener.input) != 0:
                    carried[value] = self._wholes.get(opener.input, opener.input)
                    continue
                combiner = Combiner.SUM if at == Combiner.MEAN else at
            elif self._is_dynamic and not plan.policy.awaits_gradients:
                shape, _ = unmerged(shape, at, plan.batch)
            else:
                continue
            init = graph.InitOp(tensor_type(shape, dtype_of(value)), combiner)
            carried[value] = self._writer.on_behalf_of(value).emit.builder.insert(init).result
        return carried

    def _complete(self, value: SSAValue, carried: dict[SSAValue, SSAValue]) -> None:
        """Finds or emits what stands for a value, once its last micro-batch is done."""
        plan, writer = self._plan, self._writer.on_behalf_of(value)
        at, shape = plan.split_of(value).result, shape_of(value)
        if value in carried:
            whole = writer.tensor(carried[value])
        elif isinstance(at, Combiner):
            parts = concat([writer.tensor(own[value]) for own in self._own], 0)
            parts = parts.reshape(len(self._own), *shape[shape[0] == 1 :])
            is_weighted = at == Combiner.MEAN and not plan.is_mean_of_means(value)
            whole = parts.reduce(Combiner.SUM if is_weighted else at, [0])
        else:
            pieces = [
                writer.tensor(own[value]).reshape(*unmerged(shape_of(own[value]), at, p.size)[0])
                for p, own in zip(plan.pieces, self._own, strict=True)
            ]
            whole = concat(pieces, unmerged(shape, at, plan.batch)[1])
        self._wholes[value] = whole.reshape(*shape).value
