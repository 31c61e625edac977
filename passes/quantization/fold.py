"""Folding a dequantised weight into the op that uses it, so that it never exists as floats."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.graph.expr import Expr
from ...dialects.graph.formulas.quantization import Quantized
from ...dialects.strided import Layout
from ...dialects.types import bytes_of, dtype_of, is_open, rank_of, shape_of
from ...support.dtypes import FLOAT32, Shape, widened
from ..analysis.invariants import MAX_DEQUANTIZED_BYTES
from ..analysis.matching import origin_of, producer, splat_of, views_behind
from ..analysis.variables import variables_of
from ..base import Pass
from ..needs import FROZEN_WEIGHTS, VALUES
from ..utils.rewriting import apply_patterns, emitter_at, erase_dead, with_operands
from ..utils.symbols import erase_unused_variables


@dataclass(frozen=True)
class _ViewedWeight:
    """The dequantisation of a large stored tensor, and the views that follow it, in order."""

    op: graph.DequantizeOp
    views: Sequence[graph.ViewOp]

    @staticmethod
    def behind(value: SSAValue) -> "_ViewedWeight | None":
        """The weight that the value is, past any casts among floats that kernels compute in f32."""
        views = views_behind(value)
        while isinstance(op := value.owner, graph.ViewOp | graph.CastOp):
            if widened(dtype_of(value := op.operands[0])) != FLOAT32:
                return None
        if not isinstance(op, graph.DequantizeOp) or is_open(value):
            return None
        is_stored = isinstance(origin_of(op.input).owner, graph.ReadOp)
        is_large = bytes_of(value) > MAX_DEQUANTIZED_BYTES
        return _ViewedWeight(op, views) if is_stored and is_large else None

    def layout(self, stored: Shape | None = None) -> Layout | None:
        """Where the views find each element of the weight, or of what broadcasts to it."""
        shape = shape_of(self.op.result)
        layout: Layout | None = Layout.dense(shape if stored is None else stored).broadcast(shape)
        for view in self.views:
            layout = layout and view.view(layout)
        return layout

    def viewed(self, x: Expr) -> Expr:
        """The same views of another tensor, which broadcasts to the weight."""
        x = x.broadcast(shape_of(self.op.result))
        for view in self.views:
            x = x.wrap(with_operands(view, [x.value]))
        return x


def _tensor(op: graph.DequantizeOp, emit: graph.Emitter) -> Quantized:
    """The op's operands, with one known zero point as an offset, and scales as narrow as stored."""
    tensor, q = Quantized.of(op, emit), op.quantization
    if op.zero and not q.packed_zero and isinstance(zero := splat_of(op.zero), int):
        tensor = replace(tensor, zero=None, quantization=replace(q, offset=q.offset + zero))
    cast = producer(op.scale, graph.CastOp)
    if cast and widened(dtype_of(cast.input)) == dtype_of(op.scale):
        tensor = replace(tensor, scale=Expr(cast.input, emit))
    return tensor


def _matrix_behind(value: SSAValue, emit: graph.Emitter) -> tuple[Quantized, bool] | None:
    """The quantised matrix that the value is, and whether the value is its transpose."""
    weight = _ViewedWeight.behind(value)
    if rank_of(value) < 2 or weight is None or (layout := weight.layout()) is None:
        return None
    op, (*batch, rows, columns) = weight.op, shape_of(value)
    matrix = layout.select([len(batch), len(batch) + 1])
    if prod(batch) != 1 or matrix.size != prod(shape_of(op.result)) or matrix.offset:
        return None
    for is_transposed, stored in enumerate((matrix, matrix.select([1, 0]))):
        length = columns if is_transposed else rows
        if stored.is_row_major and (q := _tensor(op, emit).as_matrix(length)):
            return q, bool(is_transposed)
    return None


class _Folding(RewritePattern, ABC):
    """A pattern that finds out whether it applies by building its replacement."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        trial = Block()
        if (result := self.folded(op, emitter_at(InsertPoint.at_end(trial)))) is None:
            erase_dead(trial.ops)
            return
        ops = [trial.detach_op(new) for new in list(trial.ops)]
        rewriter.replace(op, ops, [result.value])

    @abstractmethod
    def folded(self, op: Operation, emit: graph.Emitter) -> Expr | None: ...


class FoldIntoMatmul(_Folding):
    """matmul(x, dequantize(q, s, z)) -> quantized_matmul(x, q, s, z), and likewise on the left"""

    def folded(self, op: Operation, emit: graph.Emitter) -> Expr | None:
        if not isinstance(op, graph.MatmulOp) or op.epilogue:
            return None
        flags = bool(op.transpose_lhs), bool(op.transpose_rhs)
        for side in (1, 0):
            if (found := _matrix_behind(op.operands[side], emit)) is None:
                continue
            # With the weight on the left, this is the transpose of the product of the transposes.
            x, is_swapped = Expr(op.operands[1 - side], emit), side == 0
            x = x.move_axis(x.rank - 1, x.rank - 2) if flags[1 - side] != is_swapped else x
            x = x if x.dtype == dtype_of(op.result) else x.widen()
            if y := found[0].multiplied(x, found[1] ^ flags[side] ^ is_swapped):
                y = y.move_axis(y.rank - 1, y.rank - 2) if is_swapped else y
                return y.reshape(*shape_of(op.result)).cast(dtype_of(op.result))
        return None


class FoldIntoConv(_Folding):
    """conv(x, dequantize(q, s, z)) -> conv(x, q - z) * s, if s is fixed for each output channel

    `q - z` is held as i8 if it must fit, and else as bf16, which is exact up to 256.
    """

    def folded(self, op: Operation, emit: graph.Emitter) -> Expr | None:
        if not isinstance(op, graph.ConvOp) or op.epilogue or op.working_dtype != FLOAT32:
            return None
        if op.is_depthwise or op.winograd.value.data or not (w := _ViewedWeight.behind(op.kernel)):
            return None
        kernel = _tensor(w.op, emit)
        scales = w.op.quantization.block == 1 and w.layout(shape_of(w.op.scale))
        if not scales or widened(kernel.scale.dtype) != FLOAT32:
            return None
        if any(size != 1 for size in scales.unbroadcast_shape[1:]):
            return None
        if (steps := kernel.narrow_steps()) is None:
            return None
        settings = op.window.data, op.groups.value.data, FLOAT32
        sums = steps.wrap(graph.ConvOp(op.input, w.viewed(steps).value, *settings))
        scale = w.viewed(kernel.scale).slice(dict.fromkeys(range(1, sums.rank), range(1)))
        return (sums * scale.along(1, sums.rank).widen()).cast(dtype_of(op.result))


class FoldIntoGather(_Folding):
    """dequantize(q, s, z)[i] -> dequantize(q[i], s[i], z[i])"""

    def folded(self, op: Operation, emit: graph.Emitter) -> Expr | None:
        if not isinstance(op, graph.GatherOp) or len(op.indices) != 1:
            return None
        indices, axis, dtype = Expr(op.indices[0], emit), op.axis.value.data, dtype_of(op.result)
        if (weight := _ViewedWeight.behind(op.input)) is None:
            return None
        if weight.layout() == Layout.dense(shape_of(weight.op.result)):
            table, is_transposed = _tensor(weight.op, emit), False
        elif rank_of(op.input) == 2 and (matrix := _matrix_behind(op.input, emit)):
            table, is_transposed = matrix
        else:
            return None
        if (entries := table.gather(indices, axis ^ is_transposed)) is None:
            return None
        y, ends = entries.dequantize(dtype), (0, indices.rank)
        return y.move_axis(ends[axis], ends[1 - axis]) if is_transposed else y


@dataclass
class ReadAsMatrix(RewritePattern):
    """reshape(read @q) -> read @"q[RxC]", the same bytes of the file, for a quantised weight

    Pieces and lookups are of a variable's first axis, so they need it in the shape that is used.
    """

    variables: dict[str, graph.VariableOp] = field(repr=False)

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ReshapeOp, rewriter: PatternRewriter) -> None:
        read, users = op.input.owner, (use.operation for use in op.result.uses)
        if not isinstance(read, graph.ReadOp) or not any(map(_takes_quantized, users)):
            return
        whole = self.variables[read.symbol]
        if not whole.frozen or whole.shard or not isinstance(whole.source, graph.FileAttr):
            return
        name = f"{whole.variable_name}[{'x'.join(map(str, shape_of(op.result)))}]"
        new = graph.VariableOp(name, op.result.type, whole.source, frozen=True)
        if (matrix := self.variables.setdefault(new.sym_name.data, new)) is new:
            new.attributes.update(whole.attributes)
            Rewriter.insert_op(new, InsertPoint.before(whole))
        rewriter.replace(op, graph.ReadOp(matrix))


def _takes_quantized(op: Operation) -> bool:
    if isinstance(op, graph.GatherOp):
        return any(isinstance(use.operation, graph.DequantizeOp) for use in op.result.uses)
    return isinstance(op, graph.QuantizedMatmulOp)


@dataclass(frozen=True)
class FoldDequantizePass(Pass):
    """Afterwards matmuls, convolutions and gathers read a large quantised weight as it is stored.

    They find it through reshapes, transposes and casts, and do not round it to a 16-bit type on the
    way. A weight of at most 64 KiB as floats is left to be stored so. One that no kernel takes,
    such as one of 16-bit integers, is dequantised in each run.
    """

    name = "graph-fold-dequantize"
    needs = (*VALUES, FROZEN_WEIGHTS)

    def rewrite(self, module: ModuleOp) -> None:
        if any(isinstance(op, graph.HasQuantization) for op in module.walk()):
            patterns = FoldIntoMatmul(), FoldIntoConv(), FoldIntoGather()
            apply_patterns(module, [*patterns, ReadAsMatrix(variables_of(module))])
            erase_unused_variables(module)
