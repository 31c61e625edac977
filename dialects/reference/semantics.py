"""The reference semantics of the graph ops, in NumPy. This table is the dialect's definition.

It folds constants and checks passes, so it is written to be plainly right and not to be fast.
"""

from collections.abc import Callable, Iterator, Sequence
from math import pi, prod, sqrt
from typing import Any, TypeVar

import numpy as np
from xdsl.ir import Operation

from ...support.dtypes import FLOAT64, Array, DType, StaticShape, accumulator, is_float, widened
from ...support.errors import InputError
from ..graph.enumerations import Combiner
from ..graph.ops import elementwise as e
from ..graph.ops.attention import AttentionGradientOp, AttentionOp, ScoringOp
from ..graph.ops.base import EpilogueOp
from ..graph.ops.cache import AppendOp, CachedAttentionOp, lies_by_places, places_in
from ..graph.ops.constants import ConstantOp, IotaOp, SizesOp
from ..graph.ops.dynamic import DynamicPartOp, DynamicSliceOp, DynamicUpdateOp, InitOp
from ..graph.ops.fused import FusedOp
from ..graph.ops.indexing import GatherOp, GatherPanelsOp, ScatterOp
from ..graph.ops.linear import ConvOp, MatmulOp, PoolOp
from ..graph.ops.quantized import (
    SMALLEST_ROUNDED,
    DequantizeOp,
    DequantizingOp,
    GatherBlocksOp,
    PackBlocksOp,
    Quantization,
    QuantizedMatmulOp,
    QuantizeOp,
)
from ..graph.ops.reduction import ArgReduceOp, ArgSortOp, NormalizeOp, ReduceOp, ScanOp, SoftmaxOp
from ..graph.ops.shape import BroadcastOp, ConcatOp, PackOp, ReshapeOp, SliceOp, TransposeOp
from ..graph.ops.suppression import SuppressOp
from ..graph.ops.training import (
    HASH_INCREMENT,
    HASH_ROUNDS,
    RANDOM_BITS,
    CrossEntropyOp,
    RandomOp,
    UnpoolOp,
)
from ..graph.panels import PANEL_WIDTH
from ..graph.window import Ends, Window
from ..names import label_of
from ..scalar import COMPARISONS, divide, error_function, evaluate_body, power, to_unsigned
from ..types import dtype_of, static_shape_of

Semantics = Callable[..., Array | list[Array]]
"""A function from an op and its operands to its results.

The operands come with 16-bit floats widened, and without an epilogue's extras.
"""

_SemanticsT = TypeVar("_SemanticsT", bound=Semantics)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _gelu(x: Array) -> Array:
    return x / 2 * (1 + error_function(x / sqrt(2)))


def _gelu_tanh(x: Array) -> Array:
    return x / 2 * (1 + np.tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))


def _relu(x: Array) -> Array:
    return np.maximum(x, 0)


def _quantize(x: Array, zero: Array) -> Array:
    limits = np.iinfo(zero.dtype)
    return np.fmin(np.fmax(np.rint(x) + zero, limits.min), limits.max)


def _of_operands(function: Callable[..., Array]) -> Semantics:
    def semantics(_op: Operation, *operands: Array) -> Array:
        return function(*operands)

    return semantics


_ELEMENTWISE: dict[type[Operation], Callable[..., Array]] = {
    e.NegOp: np.negative,
    e.AbsOp: np.abs,
    e.ReluOp: _relu,
    e.NotOp: np.invert,
    e.ExpOp: np.exp,
    e.Expm1Op: np.expm1,
    e.LogOp: np.log,
    e.Log1pOp: np.log1p,
    e.SqrtOp: np.sqrt,
    e.SinOp: np.sin,
    e.CosOp: np.cos,
    e.TanhOp: np.tanh,
    e.ErfOp: error_function,
    e.FloorOp: np.floor,
    e.CeilOp: np.ceil,
    e.RoundOp: np.rint,
    e.StopGradientOp: np.positive,
    e.SigmoidOp: _sigmoid,
    e.GeluOp: _gelu,
    e.GeluTanhOp: _gelu_tanh,
    e.AddOp: np.add,
    e.SubOp: np.subtract,
    e.MulOp: np.multiply,
    e.DivOp: divide,
    e.RemOp: np.fmod,
    e.PowOp: power,
    e.Atan2Op: np.arctan2,
    e.MaxOp: np.maximum,
    e.MinOp: np.minimum,
    e.AndOp: np.bitwise_and,
    e.OrOp: np.bitwise_or,
    e.XorOp: np.bitwise_xor,
    e.ShiftLeftOp: np.left_shift,
    e.ShiftRightOp: np.right_shift,
    e.SelectOp: np.where,
    QuantizeOp: _quantize,
    # Every result is converted to its type afterwards, which is all that packing does.
    PackOp: np.asarray,
}

SEMANTICS = {kind: _of_operands(function) for kind, function in _ELEMENTWISE.items()}


def _semantics(kind: type[Operation]) -> Callable[[_SemanticsT], _SemanticsT]:
    def register(function: _SemanticsT) -> _SemanticsT:
        SEMANTICS[kind] = function
        return function

    return register


def evaluate(op: Operation, operands: Sequence[Array]) -> list[Array]:
    """The results of an op that `SEMANTICS` holds, given its operands."""
    arrays = [np.asarray(array, widened(array.dtype)) for array in operands]
    own = len(arrays) - (len(op.extra_operands) if isinstance(op, EpilogueOp) else 0)
    with np.errstate(all="ignore"):
        values = SEMANTICS[type(op)](op, *arrays[:own])
        values = values if isinstance(values, list) else [values]
        if isinstance(op, EpilogueOp) and op.epilogue is not None:
            values = evaluate_body(op.epilogue, [*values, *arrays[own:]])
        return [
            np.broadcast_to(
                np.asarray(value).astype(dtype_of(result), copy=False), static_shape_of(result)
            )
            for value, result in zip(values, op.results, strict=True)
        ]


@_semantics(e.CastOp)
def _cast(op: e.CastOp, x: Array) -> Array:
    return to_unsigned(x) if is_float(x.dtype) and dtype_of(op.result).kind == "u" else x


def identity_of(combiner: Combiner, dtype: DType) -> int | float:
    """The identity element of a combiner, which is what combining no elements gives."""
    if combiner not in (Combiner.MAX, Combiner.MIN):
        return 1 if combiner == Combiner.PROD else 0
    if is_float(dtype):
        return -np.inf if combiner == Combiner.MAX else np.inf
    limits: np.iinfo[Any] = np.iinfo(dtype)
    return limits.min if combiner == Combiner.MAX else limits.max


_UFUNCS: dict[Combiner, np.ufunc] = {
    Combiner.SUM: np.add,
    Combiner.MEAN: np.add,
    Combiner.PROD: np.multiply,
    Combiner.MAX: np.maximum,
    Combiner.MIN: np.minimum,
}


@_semantics(ConstantOp)
def constant(op: ConstantOp) -> Array:
    return op.array


@_semantics(IotaOp)
def iota(op: IotaOp) -> Array:
    return np.arange(*static_shape_of(op.result))


@_semantics(SizesOp)
def sizes(op: SizesOp) -> Array:
    return np.array([*map(int, op.sizes.data)], np.int64).reshape(static_shape_of(op.result))


@_semantics(InitOp)
def init(op: InitOp) -> Array:
    dtype = dtype_of(op.result)
    return np.asarray(identity_of(op.combiner.data, dtype) if op.combiner else 0, dtype)


@_semantics(e.CompareOp)
def compare(op: e.CompareOp, lhs: Array, rhs: Array) -> Array:
    return COMPARISONS[op.predicate.data](lhs, rhs)


@_semantics(FusedOp)
def fused(op: FusedOp, *inputs: Array) -> list[Array]:
    return evaluate_body(op.body, inputs)


@_semantics(ReshapeOp)
def reshape(op: ReshapeOp, x: Array) -> Array:
    return x.reshape(static_shape_of(op.result))


@_semantics(TransposeOp)
def transpose(op: TransposeOp, x: Array) -> Array:
    return x.transpose(op.perm.get_values())


@_semantics(BroadcastOp)
def broadcast(op: BroadcastOp, x: Array) -> Array:
    return np.broadcast_to(x, static_shape_of(op.result))


@_semantics(SliceOp)
def take_slice(op: SliceOp, x: Array) -> Array:
    onwards = x[tuple(slice(span.start, None, span.step) for span in op.spans)]
    return onwards[tuple(slice(size) for size in static_shape_of(op.result))]


@_semantics(ConcatOp)
def concat(op: ConcatOp, *inputs: Array) -> Array:
    return np.concatenate(inputs, op.axis.value.data)


def _part(op: DynamicPartOp, index: Array) -> tuple[slice, ...]:
    if (positions := op.positions_at(int(index))) is None:
        size = static_shape_of(op.input)[op.part_axis]
        raise InputError(
            f"{label_of(op)}: index {index} puts the part out of range for an axis of size {size}"
        )
    return (*[slice(None)] * op.part_axis, slice(positions.start, positions.stop))


@_semantics(DynamicSliceOp)
def dynamic_slice(op: DynamicSliceOp, x: Array, index: Array) -> Array:
    return x[_part(op, index)]


@_semantics(DynamicUpdateOp)
def dynamic_update(op: DynamicUpdateOp, update: Array, x: Array, index: Array) -> Array:
    result = x.copy()
    result[_part(op, index)] = update
    return result


def index_error(op: Operation, index: int, size: int) -> InputError:
    return InputError(f"{label_of(op)}: index {index} is out of range for an axis of size {size}")


def _check_range(op: Operation, indices: Array, sizes: Array | int, least: int = 0) -> None:
    if (is_outside := (indices < least) | (indices >= sizes)).any():
        index, size = (np.broadcast_to(x, indices.shape)[is_outside][0] for x in (indices, sizes))
        raise index_error(op, index, size)


def _subscript(
    op: GatherOp | ScatterOp | GatherBlocksOp | GatherPanelsOp, axis: int, indices: Sequence[Array]
) -> tuple[slice | Array, ...]:
    for index, size in zip(indices, static_shape_of(op.input)[axis:], strict=False):
        _check_range(op, index, size, least=-size)
    return (*[slice(None)] * axis, *indices)


@_semantics(GatherOp)
def gather(op: GatherOp, x: Array, *indices: Array) -> Array:
    return x[_subscript(op, op.axis.value.data, indices)]


@_semantics(ScatterOp)
def scatter(op: ScatterOp, updates: Array, x: Array, *indices: Array) -> Array:
    result, subscript = x.copy(), _subscript(op, op.axis.value.data, indices)
    if op.combiner.data == Combiner.REPLACE:
        result[subscript] = updates
    else:
        combine: Callable[..., None] = _UFUNCS[op.combiner.data].at
        combine(result, subscript, updates)
    return result


@_semantics(ReduceOp)
def reduce(op: ReduceOp, x: Array) -> Array:
    combiner, axes = op.combiner.data, op.axes.get_values()
    exact = x.astype(FLOAT64) if is_float(x.dtype) else x
    initial = identity_of(combiner, x.dtype)
    total = _UFUNCS[combiner].reduce(exact, axes, exact.dtype, keepdims=True, initial=initial)
    return total / prod(x.shape[axis] for axis in axes) if combiner == Combiner.MEAN else total


@_semantics(ArgReduceOp)
def arg_reduce(op: ArgReduceOp, x: Array) -> Array:
    find = np.argmax if op.combiner.data == Combiner.MAX else np.argmin
    if op.last:
        return int(op.row_length) - 1 - find(np.flip(x, op.row_axis), op.row_axis, keepdims=True)
    return find(x, op.row_axis, keepdims=True)


@_semantics(ArgSortOp)
def arg_sort(op: ArgSortOp, x: Array) -> Array:
    axis = op.row_axis
    if op.descending:
        # Sorting the reversed row, and reversing that, keeps equal elements in their order.
        backwards = np.argsort(np.flip(x, axis), axis, stable=True)
        return x.shape[axis] - 1 - np.flip(backwards, axis)
    return np.argsort(x, axis, stable=True)


@_semantics(SuppressOp)
def suppress(
    _op: SuppressOp, boxes: Array, candidates: Array, most: Array, overlap: Array
) -> Array:
    kept = np.zeros(boxes.shape[:-1], bool)
    for row in np.ndindex(boxes.shape[:-2]):
        low, high, flags = boxes[row][:, :2], boxes[row][:, 2:], kept[row]
        areas = (high - low).prod(-1)
        for n in range(min(candidates[row], len(flags))):
            shared = np.maximum(np.minimum(high, high[n]) - np.maximum(low, low[n]), 0).prod(-1)
            overlaps = (shared > 0) & (shared / (areas + areas[n] - shared) > overlap[row])
            flags[n] = flags.sum() < most[row] and not (flags & overlaps).any()
    return kept


@_semantics(ScanOp)
def scan(op: ScanOp, x: Array) -> Array:
    return _UFUNCS[op.combiner.data].accumulate(x, op.row_axis, x.dtype)


def _log_sum_exp(shifted: Array, axis: int) -> Array:
    """`log(sum(exp(x)))` of rows whose largest element is 0.

    That element's term is left to `log1p`, so that tiny other terms are not rounded away.
    """
    is_largest = shifted == 0
    rest = np.where(is_largest, 0, np.exp(shifted)).sum(axis, keepdims=True)
    return np.log1p(rest + (is_largest.sum(axis, shifted.dtype, keepdims=True) - 1))


@_semantics(SoftmaxOp)
def softmax(op: SoftmaxOp, x: Array) -> Array:
    shifted = x - x.max(op.row_axis, keepdims=True, initial=-np.inf)
    if op.log:
        result = shifted - _log_sum_exp(shifted, op.row_axis)
    else:
        result = np.exp(shifted) / np.exp(shifted).sum(op.row_axis, keepdims=True)
    return np.where(np.isnan(result), 0, result) if op.safe else result


@_semantics(NormalizeOp)
def normalize(op: NormalizeOp, x: Array) -> Array:
    def mean(rows: Array) -> Array:
        return rows.sum(axis, keepdims=True) / rows.shape[axis]

    axis, x = op.axis.value.data, x.astype(FLOAT64)
    x = x - mean(x) if op.centered else x
    return x / np.sqrt(mean(x * x) + op.epsilon.value.data)


def _dequantized(
    q: Quantization, shape: StaticShape, x: Array, scale: Array, zero: Array | None = None
) -> Array:
    def unpacked(stored: Array, length: int) -> Array:
        fields = stored[..., None] >> np.arange(0, 8, q.bits) & 2**q.bits - 1
        fields -= (fields >> q.bits - 1 << q.bits) * q.signed
        return fields.reshape(*stored.shape[:-1], stored.shape[-1] * q.per_element)[..., :length]

    def spread(parameter: Array) -> Array:
        if q.block > 1 and parameter.ndim and parameter.shape[q.axis] != 1:
            parameter = parameter.take(np.arange(shape[q.axis]) // q.block, q.axis)
        return parameter.astype(scale.dtype)

    x = unpacked(x, shape[-1]) if q.bits else x[tuple(map(slice, shape))]
    steps = x.astype(scale.dtype) - q.offset
    if zero is not None:
        count = int(q.parameter_shape(shape)[-1]) if q.packed_zero else 0
        steps = steps - spread(unpacked(zero, count) if q.packed_zero else zero)
    return steps * spread(scale)


@_semantics(DequantizeOp)
@_semantics(PackBlocksOp)
def dequantize(op: DequantizingOp, *operands: Array) -> Array:
    return _dequantized(op.quantization, static_shape_of(op.result), *operands)


@_semantics(GatherPanelsOp)
def gather_panels(op: GatherPanelsOp, x: Array, indices: Array) -> Array:
    return np.moveaxis(x, op.column_axis, 0)[_subscript(op, op.column_axis, [indices])[-1]]


@_semantics(GatherBlocksOp)
def gather_blocks(op: GatherBlocksOp, x: Array, indices: Array) -> Array:
    return x[_subscript(op, 0, [indices])]


@_semantics(QuantizedMatmulOp)
def quantized_matmul(op: QuantizedMatmulOp, lhs: Array, rhs: Array, *parameters: Array) -> Array:
    if parameters:
        rhs = _dequantized(op.quantization, tuple(map(int, op.matrix_shape)), rhs, *parameters)
    if op.rounds:
        depth, length = lhs.shape[-1], op.blocks.length
        most = np.maximum.reduceat(abs(lhs), range(0, depth, length), -1)
        most = most.repeat(length, -1)[..., :depth]
        steps = np.rint(lhs * np.where(most < SMALLEST_ROUNDED, 0, 127 / most))
        lhs = steps * (most / 127 + (most - most))
    return lhs @ (rhs.T if op.transpose_rhs else rhs)


@_semantics(MatmulOp)
def matmul(op: MatmulOp, lhs: Array, rhs: Array) -> Array:
    lhs, rhs = (lhs.mT if op.transpose_lhs else lhs), (rhs.mT if op.transpose_rhs else rhs)
    return lhs.astype(op.working_dtype, copy=False) @ rhs.astype(op.working_dtype, copy=False)


def _scored(
    op: ScoringOp, products: Array, extras: Sequence[Array], rows: StaticShape
) -> list[Array]:
    """The body's results for each product. A factor of 1 follows, in case it yields none."""
    # An open number of keys may be 0 in a run, which `scores_shape` refuses of a static one.
    results = [products] if op.scores is None else evaluate_body(op.scores, [products, *extras])
    shape = (*rows, products.shape[-1])
    return [np.broadcast_to(x, shape) for x in (*results, np.ones((), products.dtype))]


@_semantics(AttentionOp)
def attention(op: AttentionOp, query: Array, keys: Array, values: Array, *extras: Array) -> Array:
    scores, factors, *_ = _scored(op, query @ keys, extras, static_shape_of(op.result)[:-1])
    largest = scores.max(-1, keepdims=True, initial=-np.inf)
    shifts = np.where(largest == -np.inf, 0, largest)
    weights = np.exp(scores - shifts)
    totals = weights.sum(-1, keepdims=True)
    result = weights / totals * factors @ values
    if op.statistics:
        result = np.concatenate([result, shifts, 1 / totals], -1)
    return np.where(totals > 0, result, 0) if op.safe or not scores.size else result


@_semantics(AttentionGradientOp)
def attention_gradient(
    op: AttentionGradientOp,
    query: Array,
    keys: Array,
    values: Array,
    forward: Array,
    g: Array,
    *extras: Array,
) -> Array:
    scores, factors, slopes, _ = _scored(op, query @ keys, extras, g.shape[:-1])
    y, shifts, reciprocals = forward[..., :-2], forward[..., -2:-1], forward[..., -1:]
    shares = np.where(reciprocals == 0, 0, np.exp(scores - shifts) * reciprocals)
    of_products = shares * (factors * (g @ values.mT) - (g * y).sum(-1, keepdims=True)) * slopes
    parts = of_products @ keys.mT, of_products.mT @ query, (shares * factors).mT @ g
    return np.concatenate([x.reshape(*g.shape[:-2], prod(x.shape[-2:])) for x in parts], -1)


def appended(op: AppendOp, cache: Array, new: Array, places: Array) -> Array:
    """The value of a cache after an append."""
    _check_range(op, places, places_in(cache.shape, bool(op.keys)))
    result, columns = cache.copy(), np.arange(int(new.shape[-1]))
    for place, heads in zip(places, new, strict=True):
        if op.keys:
            result[:, place // PANEL_WIDTH, columns, place % PANEL_WIDTH] = heads
        else:
            result[:, columns // PANEL_WIDTH, place, columns % PANEL_WIDTH] = heads
    return result


@_semantics(CachedAttentionOp)
def cached_attention(
    op: CachedAttentionOp,
    query: Array,
    keys: Array,
    values: Array,
    places: Array,
    positions: Array,
    *extras: Array,
) -> Array:
    def unpacked(panels: Array) -> Array:
        heads, count, rows, lanes = panels.shape
        return panels.swapaxes(1, 2).reshape(heads, rows, count * lanes)

    result = np.empty(static_shape_of(op.result), query.dtype)
    if lies_by_places(keys.shape):
        keys, values = keys.transpose(1, 2, 0), values.swapaxes(0, 1)
    else:
        keys, values = unpacked(keys), unpacked(values)[..., : result.shape[-1]]
    _check_range(op, places, keys.shape[-1])
    _check_range(op, positions, places + 1)
    per_row = [np.broadcast_to(extra, query.shape[:-1])[..., None] for extra in extras]
    for token, (place, position) in enumerate(zip(places, positions, strict=True)):
        seen = np.arange(int(position) + 1)[-op.window.value.data if op.window else 0 :]
        scores = query[token] @ keys[..., place - position + seen]
        if op.scores is not None:
            arguments = [scores, seen, position, *(extra[token] for extra in per_row)]
            scores = np.broadcast_to(evaluate_body(op.scores, arguments)[0], scores.shape)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights = weights / weights.sum(-1, keepdims=True)
        result[token] = weights @ values[:, place - position + seen]
    return result


def _truncate(x: Array, axis: int, ends: Ends, stride: int = 1) -> Array:
    return x.swapaxes(0, axis)[ends[0] : x.shape[axis] - ends[1] : stride].swapaxes(0, axis)


def _spread(x: Array, axis: int, dilation: int, pad: Ends, fill: float = 0) -> Array:
    """The array with one axis dilated and padded, with `fill` in the new positions."""
    rows = np.moveaxis(x, axis, 0)
    span = max((len(rows) - 1) * dilation + 1, 0)
    spread = np.full((span + int(sum(pad)), *rows.shape[1:]), fill, x.dtype)
    spread[pad[0] : pad[0] + span : dilation] = rows
    return np.moveaxis(spread, 0, axis)


def _taps(
    x: Array, taps: StaticShape, windows: Sequence[Window]
) -> Iterator[tuple[StaticShape, Array]]:
    """Each tap of the kernel, with the input element that it meets at every window position."""
    for tap in np.ndindex(*taps):
        met = x
        for axis, (at, count, w) in enumerate(zip(tap, taps, windows, strict=True), -len(taps)):
            ends = (at * w.kernel_dilation, (count - 1 - at) * w.kernel_dilation)
            met = _truncate(_truncate(met, axis, ends), axis, w.output_truncate, w.stride)
        yield tap, met


@_semantics(ConvOp)
def conv(op: ConvOp, x: Array, kernel: Array) -> Array:
    windows, groups, dtype = op.window.data, op.groups.value.data, accumulator(x.dtype)
    for axis, w in enumerate(windows, 2):
        x = _spread(_truncate(x, axis, w.truncate), axis, w.dilation, w.pad)
        x = np.flip(x, axis) if w.flip else x
        kernel = _truncate(kernel, axis, w.kernel_truncate)
        kernel = _spread(kernel, axis, w.kernel_dilation, w.kernel_pad)
        kernel = np.flip(kernel, axis) if w.kernel_flip else kernel
    (batch, _, *field), (outputs, inputs, *taps) = x.shape, kernel.shape
    x = x.astype(dtype).reshape(batch, groups, inputs, *field)
    kernel = kernel.astype(dtype).reshape(groups, outputs // groups, inputs, *taps)
    steps = [Window(output_truncate=w.output_truncate, stride=w.stride) for w in windows]
    result = np.zeros((), dtype)
    for tap, met in _taps(x, tuple(taps), steps):
        product = kernel[:, :, :, *tap] @ met.reshape(batch, groups, inputs, prod(met.shape[3:]))
        result = result + product.reshape(batch, outputs, *met.shape[3:])
    for axis, w in enumerate(windows, 2):
        result = _spread(result, axis, 1, w.output_pad)
    return result


@_semantics(PoolOp)
def pool(op: PoolOp, x: Array) -> Array:
    identity = identity_of(op.combiner.data, x.dtype)
    for axis, window in enumerate(op.window.data, 2):
        x = _spread(x, axis, 1, window.pad, identity)
    result = np.full((), identity, x.dtype)
    for _, met in _taps(x, op.taps.get_values(), op.window.data):
        result = _UFUNCS[op.combiner.data](result, met)
    return result


@_semantics(UnpoolOp)
def unpool(op: UnpoolOp, updates: Array, x: Array) -> Array:
    padding = x.size
    places = np.arange(x.size).reshape(x.shape)
    for axis, window in enumerate(op.window.data, 2):
        places = _spread(places, axis, 1, window.pad, padding)
    elements, winners = np.append(x, -np.inf), np.full(updates.shape, padding)
    for _, met in _taps(places, op.taps.get_values(), op.window.data):
        wins = (winners == padding) | (elements[met] > elements[winners]) | np.isnan(elements[met])
        winners = np.where(wins, met, winners)
    return np.bincount(winners.ravel(), updates.ravel(), x.size + 1)[:-1].reshape(x.shape)


@_semantics(CrossEntropyOp)
def cross_entropy(op: CrossEntropyOp, logits: Array, labels: Array) -> Array:
    classes, counted = logits.shape[-1], np.asarray(labels != op.ignored_label)
    if (outside := labels[counted & ((labels < 0) | (labels >= classes))]).size:
        raise InputError(
            f"{label_of(op)}: label {outside[0]} is out of range for {classes} classes"
        )
    largest = logits.max(-1, keepdims=True).astype(FLOAT64)
    shifted = logits.astype(FLOAT64) - largest
    picked = np.take_along_axis(shifted, np.where(counted, labels, 0)[..., None], -1)
    log_total = _log_sum_exp(shifted, -1)
    rows = np.concatenate([log_total - picked, largest, log_total], -1)
    rows = np.where(counted[..., None], rows, 0)
    return rows if op.statistics else rows[..., 0]


def _scramble(x: Array) -> Array:
    """The hash finalizer for words of the array's width."""
    for shift, factor in HASH_ROUNDS[x.itemsize]:
        x = (x ^ x >> shift) * factor
    return x


@_semantics(RandomOp)
def random(op: RandomOp, seed: Array, step: Array) -> Array:
    def absorb(key: Array, word: Array | int) -> Array:
        return _scramble(key + np.asarray(word + 1).astype(np.uint64) * HASH_INCREMENT)

    shape = static_shape_of(op.result)
    *outer, length = shape or (1,)
    key = absorb(absorb(absorb(np.zeros((), np.uint64), seed), step), op.stream.value.data)
    rows = absorb(key, np.arange(prod(outer))[:, None]).astype(np.uint32)
    columns = absorb(~key, np.arange(length)).astype(np.uint32)
    return (_scramble(rows ^ columns) >> 32 - RANDOM_BITS).reshape(shape) / 2**RANDOM_BITS
