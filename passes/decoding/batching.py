"""Vectorising one token's step over many tokens, by batching rules as in JAX's `vmap`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.parser import Parser
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import ParseError

from ...dialects import graph
from ...dialects.dims import parse_expression
from ...dialects.exchange import HostLoadOp, HostStoreOp
from ...dialects.graph import Emitter
from ...dialects.graph.expr import Expr
from ...dialects.graph.ops.base import replaced
from ...dialects.syntax import integer
from ...dialects.types import dtype_of, rank_of, shape_of, tensor_type
from ...support.conventions.decoding import WANTED
from ...support.dims import Size, Span, lower
from ...support.dtypes import INT64, Shape
from ...support.errors import OptionError
from ..analysis.blocks import inputs_of, main_block
from ..analysis.tiling import TILING_RULES
from ..base import Pass
from ..needs import ONE_TOKEN, PROGRAM
from ..utils.rewriting import emitter_for, pass_name_on, with_operands
from .emission import refusal


@dataclass(frozen=True)
class BatchTokensPass(Pass):
    """Afterwards a decoder's step takes so many `tokens`, and gives logits for `wanted` of them.

    Both are sizes, as in `tokens="T[1:64]"`. Each token is computed as if it were alone, so even a
    reduction over a whole tensor, such as that of dynamic quantisation, stays within one token.
    The new input `wanted` lists tokens. Work that no append and no attention needs is done only for
    those.
    """

    name = "graph-batch-tokens"
    needs = (*PROGRAM, ONE_TOKEN)
    is_essential = True

    tokens: int | str = 1
    wanted: int | str = 1

    def rewrite(self, module: ModuleOp) -> None:
        block = main_block(module)
        tokens, wanted = _size(str(self.tokens), 1), _size(str(self.wanted), 0)
        ops, for_all = [*block.ops], _needed_by_cache(block)
        last = [op for op in ops if isinstance(op, HostLoadOp)][-1]
        indices = HostLoadOp(WANTED, tensor_type([wanted], INT64))
        block.insert_op_after(indices, last)

        # Each of the step's values, for all tokens and for the wanted ones.
        all_rows, wanted_rows = dict[SSAValue, SSAValue](), dict[SSAValue, SSAValue]()
        done: list[Operation] = []
        for op in ops:
            varying = [x for x in inputs_of(op) if x in all_rows or x in wanted_rows]
            if not varying and not isinstance(op, HostLoadOp):
                continue
            emit = emitter_for(op)
            rows, count = (all_rows, tokens) if op in for_all else (wanted_rows, wanted)
            for x in (x for x in varying if x not in rows):
                whole, is_only = all_rows[x], tokens == wanted == 1
                rows[x] = whole if is_only else emit(graph.GatherOp(whole, [indices.result], 0))
            batched = _batched(op, _Batch(emit, count, [rows.get(x) for x in op.operands]))
            rows.update(zip(op.results, batched, strict=True))
            if batched:
                batched[0].name_hint = batched[0].name_hint or op.results[0].name_hint
                pass_name_on(op, batched[0])
            done.append(op)
        for op in reversed(done):
            Rewriter.erase_op(op)


def _size(text: str, least: int) -> Size:
    with suppress(ParseError):
        size = parse_expression(parser := Parser(Context(), text))
        if lower(size) >= least and parser.pos == len(text):
            return size
    wanted = f"a size of at least {least}, such as 8 or n[1:64]"
    raise OptionError(f"{BatchTokensPass.name}: {text!r} must be {wanted}")


def _needed_by_cache(block: Block) -> set[Operation | Block]:
    """The inputs, the ops on the cache, and all that these depend on."""
    needed: set[Operation | Block] = set()
    for op in reversed([*block.ops]):
        if op in needed or isinstance(op, HostLoadOp | graph.AppendOp | graph.CachedAttentionOp):
            needed.update([op, *(x.owner for x in inputs_of(op))])
    return needed


@dataclass(frozen=True)
class _Batch:
    """An op's operands for `count` tokens. None stands for one that all tokens share.

    The tokens lie along a value's first axis if that has size 1, and else along a new first axis.
    """

    emit: Emitter
    count: Size
    operands: Sequence[SSAValue | None]

    def shape(self, shape: Shape) -> Shape:
        return self.count, *shape[shape[:1] == (1,) :]

    def on_new_axis(self, op: Operation, n: int, rank: int = 0) -> Expr:
        """Operand `n` with the tokens on a new axis, before at least `rank` others."""
        own, rows = shape_of(op.operands[n]), self.operands[n]
        shape = self.count, *[1] * (rank - len(own)), *own
        if rows is None:
            return Expr(op.operands[n], self.emit).broadcast(shape)
        return Expr(rows, self.emit).reshape(*shape)


def _batched(op: Operation, batch: _Batch) -> Sequence[SSAValue]:
    """Emits the op for all tokens of the batch."""
    emit = batch.emit
    if isinstance(op, HostLoadOp):
        type = tensor_type(batch.shape(shape_of(op.result)), dtype_of(op.result))
        return emit.builder.insert(HostLoadOp(op.stream_name, type)).results
    if isinstance(op, HostStoreOp | graph.AppendOp):
        operands = {x: rows for x, rows in zip(op.operands, batch.operands, strict=True) if rows}
        for x in (x for x in op.operands if x not in operands):
            operands[x] = emit.broadcast(x, batch.shape(shape_of(x)))
        return emit.builder.insert(op.clone(operands)).results
    if isinstance(op, graph.TensorOp):
        shape = batch.shape(shape_of(op.result))
        if isinstance(op, graph.ElementwiseOp | graph.BroadcastOp):
            return [_broadcasting(op, batch, shape).value]
        if isinstance(op, graph.ReshapeOp):
            return [emit.reshape(batch.operands[0] or op.input, shape)]
        if tiled := _on_first_axis(op, batch):
            return [tiled]
        if rule := next((rule for kind, rule in _RULES.items() if isinstance(op, kind)), None):
            return [rule(op, batch).reshape(*shape).value]
    raise refusal(op, f"{op.name} cannot work on several tokens at once")


def _on_first_axis(op: graph.TensorOp, batch: _Batch) -> SSAValue | None:
    """The op with the tokens in place of a first axis of size 1, if it can be tiled along that."""
    if shape_of(op.result)[:1] != (1,) or type(op) not in TILING_RULES:
        return None
    for along in TILING_RULES[type(op)](op):
        parts = [*zip(op.operands, batch.operands, along.operands, strict=True)]
        is_aligned = all(axis == 0 and shape_of(x)[0] == 1 for x, rows, axis in parts if rows)
        if along.result == 0 and along.counter is None and is_aligned:
            operands = [rows or x for x, rows, _ in parts]
            for n, (x, rows, axis) in enumerate(parts):
                if not (rows or axis is None or isinstance(op, graph.MatmulOp)):
                    operands[n] = batch.emit.broadcast(x, replaced(shape_of(x), axis, batch.count))
            return batch.emit(with_operands(op, operands, batch.shape(shape_of(op.result))))
    return None


def _broadcasting(op: graph.TensorOp, batch: _Batch, shape: Shape | None = None) -> Expr:
    """The rule of an op whose operands align at their last axes."""
    shape = shape or (batch.count, *shape_of(op.result))
    operands = [*op.operands]
    for n, (x, rows) in enumerate(zip(op.operands, batch.operands, strict=True)):
        if rows:
            own = (1,) * (len(shape) - rank_of(x)) + shape_of(x)
            operands[n] = batch.emit.reshape(rows, (batch.count, *own[1:]))
    return Expr(batch.emit(with_operands(op, operands, shape)), batch.emit)


def _along_axis(op: graph.RowOp | graph.NormalizeOp | graph.ConcatOp, batch: _Batch) -> Expr:
    operands = [batch.on_new_axis(op, n).value for n in range(len(op.operands))]
    new = with_operands(op, operands, (batch.count, *shape_of(op.result)))
    new.properties["axis"] = integer(op.axis.value.data + 1)
    return Expr(batch.emit(new), batch.emit)


def _reduce(op: graph.ReduceOp, batch: _Batch) -> Expr:
    rows = batch.on_new_axis(op, 0).cast(dtype_of(op.result))
    return rows.reduce(op.combiner.data, [axis + 1 for axis in op.axes.get_values()])


def _transpose(op: graph.TransposeOp, batch: _Batch) -> Expr:
    return batch.on_new_axis(op, 0).transpose(0, *(axis + 1 for axis in op.perm.get_values()))


def _slice(op: graph.SliceOp, batch: _Batch) -> Expr:
    return batch.on_new_axis(op, 0).slice(dict[int, Span](enumerate(op.spans, 1)))


def _indices(op: graph.GatherOp | graph.ScatterOp, batch: _Batch) -> list[Expr]:
    """Each token's number, and then its indices."""
    rank, end = max(map(rank_of, op.indices)), len(op.operands)
    indices = [batch.on_new_axis(op, n, rank) for n in range(end - len(op.indices), end)]
    return [indices[0].positions(0), *indices]


def _gather(op: graph.GatherOp, batch: _Batch) -> Expr:
    axis, (tokens, *indices) = op.axis.value.data, _indices(op, batch)
    table = Expr(op.input, batch.emit)
    if batch.operands[0]:
        table, indices = batch.on_new_axis(op, 0).move_axis(0, axis), [tokens, *indices]
    return table.gather(indices, axis).move_axis(axis, 0)


def _scatter(op: graph.ScatterOp, batch: _Batch) -> Expr:
    axis = op.axis.value.data
    updates, table = (batch.on_new_axis(op, n).move_axis(0, axis) for n in (0, 1))
    return table.scatter(_indices(op, batch), axis, updates, op.combiner.data).move_axis(axis, 0)


def _on_rows(op: graph.QuantizedMatmulOp | graph.GatherBlocksOp, batch: _Batch) -> Expr:
    """The rule of an op on a weight and one tensor, whose leading axes the result keeps."""
    own = int(isinstance(op, graph.GatherBlocksOp))
    if any(rows for n, rows in enumerate(batch.operands) if n != own):
        raise refusal(op, "its weight differs from token to token")
    operands = [*op.operands[:own], batch.on_new_axis(op, own).value, *op.operands[own + 1 :]]
    shape = batch.count, *shape_of(op.result)
    return Expr(batch.emit(with_operands(op, operands, shape)), batch.emit)


_RULES: dict[type[Operation], Callable[[Any, _Batch], Expr]] = {
    graph.MatmulOp: _broadcasting,
    graph.RowOp: _along_axis,
    graph.NormalizeOp: _along_axis,
    graph.ConcatOp: _along_axis,
    graph.ReduceOp: _reduce,
    graph.TransposeOp: _transpose,
    graph.SliceOp: _slice,
    graph.GatherOp: _gather,
    graph.ScatterOp: _scatter,
    graph.QuantizedMatmulOp: _on_rows,
    graph.GatherBlocksOp: _on_rows,
}
"""Each op with the tokens on a new first axis."""
