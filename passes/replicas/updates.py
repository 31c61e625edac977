"""Moving the optimizer's elementwise work from whole tensors to shards."""

from collections.abc import Collection, Iterable

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.exchange.collectives import AllGatherOp, AllReduceOp, ReduceScatterOp
from ...dialects.graph.expr import Expr
from ...dialects.graph.marks import CHECKSUM, UPDATE
from ...dialects.types import dtype_of, shape_of, size_of, static_shape_of, tensor_type
from ...support.conventions.replicas import Sharding
from ..utils.rewriting import emitter_for, inherit
from .conventions import ReplicaVariables, summed

_TOTALLING = graph.ReshapeOp | graph.CastOp | graph.AddOp


def _is_update_step(op: Operation | Block) -> bool:
    """Whether the op is the optimizer's elementwise work on tensors of one shape, and scalars."""
    if not (isinstance(op, graph.ElementwiseOp) and UPDATE in op.attributes):
        return False
    return all(shape_of(x) in ((), shape_of(op.result)) for x in op.operands)


class ShardedUpdates:
    """Builds the shard of a value beside it, and leaves the whole to be erased if it is unused."""

    def __init__(self, replicas: int, replica: ReplicaVariables, gathers: Collection[AllGatherOp]):
        self._replicas, self._replica = replicas, replica
        self._shards: dict[SSAValue, SSAValue] = {op.result: op.input for op in gathers}
        self._whole: set[SSAValue] = set()
        self._placeholders: list[ReduceScatterOp] = []
        """Ops that stand for a shard of their operand, until it is known what else needs that."""

    @staticmethod
    def downstream_of(sources: Iterable[SSAValue]) -> set[SSAValue]:
        """The sources, and what the optimizer makes of them element by element."""
        reached = set(pending := list(sources))
        while pending:
            for user in (use.operation for use in pending.pop().uses):
                if _is_update_step(user) and user.results[0] not in reached:
                    reached.add(user.results[0])
                    pending.append(user.results[0])
        return reached

    def keep_whole(self, value: SSAValue) -> None:
        """Notes that a value is computed whole in any case, so that its shard is cut from it."""
        self._whole.add(value)

    def shard(self, value: SSAValue) -> SSAValue:
        """This replica's shard of a value: shard(f(x, y)) -> f(shard(x), shard(y))."""
        if value not in self._shards:
            op, shape = value.owner, static_shape_of(value)
            if _is_update_step(op) and value not in self._whole:
                assert isinstance(op, Operation)
                operands = [self.shard(x) if shape_of(x) == shape else x for x in op.operands]
                type = tensor_type([Sharding(shape, self._replicas).length], dtype_of(value))
                new = op.create(
                    operands=operands, result_types=[type], properties=dict(op.properties)
                )
                inherit(new, op)
            else:
                self._placeholders.append(new := ReduceScatterOp(value, self._replicas))
            is_made = isinstance(op, Operation)
            Rewriter.insert_op(new, InsertPoint.after(op) if is_made else InsertPoint.at_start(op))
            new.results[0].name_hint = value.name_hint
            self._shards[value] = new.results[0]
        return self._shards[value]

    def shard_norms(self, block: Block) -> None:
        """sum(f(x)) -> all_reduce(sum(f(shard of x))), as the padding of a shard stays zero

        The gradients' checksums share one all-reduce, of their total.
        """
        sharded, checksums = self.downstream_of(self._shards), list[SSAValue]()
        for op in [op for op in block.walk() if isinstance(op, graph.ReduceOp)]:
            is_total = op.combiner.data == graph.Combiner.SUM and size_of(op.result) == 1
            if is_total and UPDATE in op.attributes and op.input in sharded:
                part = Expr(self.shard(op.input), emitter_for(op))
                if CHECKSUM in op.attributes:
                    checksums.append((total := part.sum([0])).value)
                    # Its shape does not matter, as its user makes a scalar of it.
                    for use in list(op.result.uses):
                        use.operation.operands[use.index] = total.value
                    Rewriter.erase_op(op)
                    continue
                total = summed(part.total(), self._replicas).reshape(*shape_of(op.result))
                Rewriter.replace_op(op, [], [total.value])
        if checksums:
            self._sum_checksums(checksums[0])

    def _sum_checksums(self, value: SSAValue) -> None:
        """All-reduces the total that this checksum is a term of."""
        while isinstance(user := value.get_user_of_unique_use(), _TOTALLING):
            value = user.result
        assert user is not None
        total = Expr(value, emitter_for(user))
        user.operands[0] = summed(total, self._replicas).value

    def resolve_placeholders(self) -> None:
        """shard(all_reduce(x)) -> reduce_scatter(x), or else this replica's run of the elements"""
        placeholders = [op for op in self._placeholders if op.parent is not None]
        blocks = {op.parent for op in placeholders if op.parent is not None}
        positions = {op: n for block in blocks for n, op in enumerate(block.ops)}
        for op in placeholders:
            if isinstance(total := op.input.owner, AllReduceOp) and op.input.has_one_use():
                op.operands[0] = total.input
                inherit(op, total)
                Rewriter.erase_op(total)
                continue
            users = [use.operation for use in op.result.uses]
            first = min(users, key=lambda user: positions.get(user, -1))
            point = InsertPoint.before(first if first in positions else op)
            whole = Expr(op.input, emit := emitter_for(first, point))
            count, length = self._replicas, size_of(op.result)
            flat = whole.reshape(whole.size).pad(0, (0, count * length - whole.size))
            table = flat.reshape(count, length)
            Rewriter.replace_op(op, [], [table.gather([self._replica.rank(emit)], 0).value])
