"""Resize, GridSample and their kin: gathers, weighted by the distance to each sample."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import ceil, floor, prod

import numpy as np

from .....dialects import graph
from .....dialects.graph.expr import Expr
from .....dialects.graph.ops.base import same_shape
from .....dialects.reference.semantics import identity_of
from .....support.dims import Dim, Size, Undecided, decide, exactly, greatest, lower, surely, upper
from .....support.dtypes import FLOAT32, INT64, DType, is_float, is_integer
from .....support.errors import UnsupportedError
from ...node import Node, expect
from ...rules import rule
from ..shape import distinct_axes, reflected, repeat
from .windows import biased, stated_windows

_MAX_TAPS = 1024

_MAX_OPEN_STRETCH = 16
"""The most that antialiasing may shrink an open axis. Every size pays for the taps of the worst."""

Taps = Iterable[tuple[Expr, Expr]]
"""The position and the weight of each sample that goes into an interpolated value."""


def _floor(x: Expr) -> Expr:
    return x.apply(graph.FloorOp)


def _total(terms: list[Expr]) -> Expr:
    return reduce(Expr.__add__, terms)


def _saturated(y: Expr, dtype: DType) -> Expr:
    """A cast that clamps to the range of an integer type, as cubic filters overshoot at edges."""
    if is_integer(dtype) and y.dtype != dtype:
        low, high = (identity_of(end, dtype) for end in (graph.Combiner.MAX, graph.Combiner.MIN))
        # The largest of the wide integers would round up, and out of their range.
        y = y.clip(low, int(np.nextafter(np.float32(high + 1), np.float32(0))))
    return y.cast(dtype)


@dataclass(frozen=True)
class _Filter:
    """An interpolation filter: linear, or cubic with a coefficient.

    A `stretch` antialiases. If only a run can tell it, it is a bound, and `shrink` is its inverse.
    """

    cubic: float | None
    stretch: float = 1
    shrink: Expr | None = None

    def _weight(self, distance: Expr) -> Expr:
        if (a := self.cubic) is None:
            return (1 - distance).maximum(0)
        near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
        far = (((distance - 5) * distance + 8) * distance - 4) * a
        return near.where(distance <= 1, far.where(distance < 2, 0))

    def taps(self, places: Expr) -> Taps:
        radius, below = ceil((1 if self.cubic is None else 2) * self.stretch), _floor(places)
        expect(2 * radius <= _MAX_TAPS, f"antialiasing may blend at most {_MAX_TAPS} samples")
        for offset in range(1 - radius, radius + 1):
            position = below + offset
            distance = (position - places).apply(graph.AbsOp)
            distance = distance * self.shrink if self.shrink else distance.scaled(1 / self.stretch)
            yield position, self._weight(distance)


@dataclass(frozen=True)
class _Axis:
    """The change that Resize makes to one axis, and the maps from new positions to old ones."""

    old: Size
    new: Size
    scale: float | Expr
    start: float = 0
    end: float = 1

    def unless_single(self, several: Callable[[], Expr], single: Callable[[], Expr]) -> Expr:
        """One of two maps, by whether the result has more than one position."""
        if surely(2, self.new) or surely(self.new, 1):
            return several() if self.new > 1 else single()
        places = several()
        return places.where(places.like(self.new) > 1, single())

    def half_pixel(self, i: Expr) -> Expr:
        return (i + 0.5) / self.scale - 0.5

    def symmetric(self, i: Expr) -> Expr:
        if isinstance(self.old, int) and isinstance(self.new, int):
            return self.half_pixel(i) + (self.old - self.new / self.scale) / 2
        return self.half_pixel(i) + (i.like(self.old) - i.like(self.new) / self.scale) / 2

    def pytorch(self, i: Expr) -> Expr:
        return self.unless_single(lambda: self.half_pixel(i), lambda: i)

    def tensorflow(self, i: Expr) -> Expr:
        places = (i + 0.5) / self.scale
        # An axis that keeps its size is left alone, and only this map would move it.
        return places.unless(self.scale.eq(1), i) if isinstance(self.scale, Expr) else places

    def corners(self, i: Expr) -> Expr:
        return i * (self.old - 1) / greatest(self.new - 1, 1)

    def cropped(self, i: Expr) -> Expr:
        def offset(start: float) -> Expr:
            last = self.old - 1
            return i.like(start * last) if isinstance(last, int) else i.like(last) * start

        middle = (self.start + self.end) / 2
        places = self.corners(i * (self.end - self.start))
        return places + self.unless_single(lambda: offset(self.start), lambda: offset(middle))


_TRANSFORMS: dict[str, Callable[[_Axis, Expr], Expr]] = {
    "align_corners": _Axis.corners,
    "asymmetric": lambda axis, i: i / axis.scale,
    "half_pixel": _Axis.half_pixel,
    "half_pixel_symmetric": _Axis.symmetric,
    "pytorch_half_pixel": _Axis.pytorch,
    "tf_crop_and_resize": _Axis.cropped,
    "tf_half_pixel_for_nn": _Axis.tensorflow,
}
"""The map from a position in the result to one in the input, for each coordinate mode."""

_CENTERED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_REPEATING = {
    *product(("asymmetric", "tf_half_pixel_for_nn"), ["floor"]),
    *product(_CENTERED, ("round_prefer_ceil", "round_prefer_floor")),
}
"""The coordinate modes and roundings by which a whole scale repeats each element."""

_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "ceil": lambda x: x.apply(graph.CeilOp),
    "floor": _floor,
    "round_prefer_ceil": lambda x: _floor(x + 0.5),
    "round_prefer_floor": lambda x: (x - 0.5).apply(graph.CeilOp),
}


def _scales(node: Node) -> list[float | Expr]:
    if node.has("scales") or (scales := node.input("scales")) is None:
        return [*node.reals("scales")]
    entries = node.entries_of(scales, "its input 'scales'")
    return [entry if isinstance(entry, Expr) else float(entry) for entry in entries]


def _scaled_size(node: Node, size: Size, scale: float | Expr) -> Size:
    if isinstance(scale, Expr):
        return node.importer.computed.size(_floor(scale * size), "each new size", base=size)
    # Rounding the product to f32 makes 0.7 of 10 the 7 that was meant.
    if isinstance(size, int):
        return floor(np.float32(size * scale))
    return node.bound(
        node.entries_of(_floor(node.constant(size, FLOAT32) * scale), "its size"), "its size"
    )[0]


def _ratio(node: Node, old: Size, new: Size, real: DType) -> float | Expr:
    if isinstance(old, int) and isinstance(new, int):
        return new / old if old else 1
    if isinstance(factor := exactly(new, old), int):
        return factor
    return node.constant(new, real) / greatest(old, 1)


def _resized_axes(node: Node, x: Expr, is_cropped: bool, real: DType) -> dict[int, _Axis]:
    axes = distinct_axes(node.integers("axes", range(x.rank)), x.rank)
    old, new, stated = [x.shape[a] for a in axes], node.sizes("sizes", []), _scales(node)
    expect(bool(new) != bool(stated), "it needs either scales or sizes")
    expect(len(new or stated) == len(axes), f"it needs {len(axes)} scales or sizes")
    expect(
        all(isinstance(s, Expr) or s > 0 for s in stated),
        f"its scales must be positive, got {stated}",
    )
    roi = (node.reals("roi") if is_cropped else []) or [0] * len(axes) + [1] * len(axes)
    expect(len(roi) == 2 * len(axes), f"its roi must have {2 * len(axes)} elements")
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    scales: Sequence[float | Expr] = stated
    if stated:
        new = [_scaled_size(node, size, scale) for size, scale in zip(old, stated, strict=True)]
        scales = [scale.cast(real) if isinstance(scale, Expr) else scale for scale in stated]
    elif choose := node.choice("keep_aspect_ratio_policy", policies, "stretch"):
        scale = choose(int(b) / int(a) if a else 1 for a, b in zip(old, new, strict=True))
        scales, new = [scale] * len(axes), [floor(int(size) * scale + 0.5) for size in old]
    else:
        scales = [_ratio(node, a, b, real) for a, b in zip(old, new, strict=True)]
    return dict(zip(axes, map(_Axis, old, new, scales, roi, roi[len(axes) :]), strict=True))


def _nearest(node: Node, x: Expr, axis: int, change: _Axis, places: Expr) -> Expr:
    # Before `nearest_mode` was an attribute, it depended on the direction.
    default = "ceil" if not isinstance(change.scale, Expr) and change.scale < 1 else "floor"
    rounding = node.choice("nearest_mode", _ROUNDINGS, default)
    indices = rounding(places).clip(0, change.old - 1).cast(INT64)
    if isinstance(change.old, int) and isinstance(change.new, int):
        known, count = node.importer.evaluate(indices), max(change.new // max(change.old, 1), 1)
        repeated = np.arange(change.old).repeat(count) if isinstance(known, np.ndarray) else None
        repeats = repeated is not None and np.array_equal(np.asarray(known), repeated)
    else:
        mode = node.text("coordinate_transformation_mode", "asymmetric")
        count = exactly(change.new, change.old) or 0
        repeats = count == change.scale and (mode, node.text("nearest_mode", default)) in _REPEATING
    if repeats:
        return repeat(x, [count if other == axis else 1 for other in range(x.rank)], whole=False)
    return x.gather([indices], axis)


def _filter(node: Node, change: _Axis) -> _Filter:
    cubic = node.real("cubic_coeff_a") if node.text("mode") == "cubic" else None
    if not node.flag("antialias"):
        return _Filter(cubic)
    if not isinstance(change.scale, Expr):
        return _Filter(cubic, max(1 / change.scale, 1))
    if (stretch := max(upper(change.old) / max(lower(change.new), 1), 1)) > _MAX_OPEN_STRETCH:
        raise Undecided(change.new if isinstance(change.new, Dim) else change.old, "value")
    return _Filter(cubic, stretch, change.scale.minimum(1))


def _interpolate(node: Node, x: Expr, axis: int, change: _Axis, places: Expr) -> Expr:
    blend = _filter(node, change)
    positions, weights = zip(*blend.taps(places), strict=True)
    inside = [position.clip(0, change.old - 1) for position in positions]
    if node.flag("exclude_outside"):
        weights = [w.where(a.eq(b), 0) for w, a, b in zip(weights, positions, inside, strict=True)]
    if node.flag("exclude_outside") or blend.stretch != 1:
        total = _total(list(weights))
        weights = [weight / total for weight in weights]
    samples = [x.gather([position.cast(INT64)], axis) for position in inside]
    return _total([s * w.along(axis, x.rank) for s, w in zip(samples, weights, strict=True)])


@rule("Resize", "Upsample")
def resize(node: Node, x: Expr, *_settings: Expr | None) -> Expr:
    is_nearest = node.keyword("mode", "nearest", "linear", "bilinear", "cubic") == "nearest"
    transform = node.choice("coordinate_transformation_mode", _TRANSFORMS, "asymmetric")
    is_cropped = transform is _Axis.cropped
    real = x.widen().dtype if is_float(x.dtype) and not is_nearest else FLOAT32
    y = x if is_nearest else x.cast(real)
    within: list[Expr] = []
    for axis, change in _resized_axes(node, x, is_cropped, real).items():
        if change == _Axis(change.old, change.old, 1):
            continue
        places = transform(change, x.iota(change.new).cast(real))
        y = (_nearest if is_nearest else _interpolate)(node, y, axis, change, places)
        if is_cropped:
            within.append(places.eq(places.clip(0, change.old - 1)).along(axis, x.rank))
    if within:
        y = y.where(reduce(Expr.__and__, within), node.real("extrapolation_value"))
    if not is_float(x.dtype) and (node.text("mode") == "cubic" or node.flag("antialias")):
        # onnxruntime rounds what its filters give, and truncates a plain linear blend.
        y = y if is_nearest else y.apply(graph.RoundOp)
    return _saturated(y, x.dtype)


def _mirrored(places: Expr, size: Size, at_centers: bool) -> Expr:
    """Reflects positions at the centres of the outermost samples, or else at their outer edges."""
    return reflected(places, size) if at_centers else reflected(places + 0.5, size + 1) - 0.5


def _tap(position: Expr, weight: Expr, size: Size, zeros: bool) -> tuple[Expr, Expr]:
    """A sample's index, clamped to the axis, and its weight.

    With `zeros`, the weight is 0 beyond the axis, and at a position that is NaN.
    """
    inside = position.where(position > 0, 0).minimum(size - 1)
    return inside.cast(INT64), weight.where(inside.eq(position), 0) if zeros else weight


def _corners(source: Expr, leading: Sequence[Expr], axes: Sequence[Taps]) -> list[Expr]:
    """The weighted samples for each choice of a tap on every axis. Channels are the last axis."""
    taps = [list(axis) for axis in axes]
    if prod(map(len, taps)) > _MAX_TAPS:
        raise UnsupportedError(f"interpolation may blend at most {_MAX_TAPS} samples")
    terms: list[Expr] = []
    for corner in product(*taps):
        positions, weights = zip(*corner, strict=True)
        weight = reduce(Expr.__mul__, weights)
        terms.append(source.gather([*leading, *positions], 0) * weight.unsqueeze(weight.rank))
    return terms


@rule("GridSample")
def grid_sample(node: Node, x: Expr, grid: Expr) -> Expr:
    rank, aligned = x.rank - 2, node.flag("align_corners")
    fits = rank > 0 and grid.rank == x.rank and decide(grid.shape[-1], rank)
    expect(fits, f"its grid {list(grid.shape)} does not fit its input {list(x.shape)}")
    mode = node.keyword("mode", "linear", "bilinear", "nearest", "cubic", "bicubic")
    padding = node.keyword("padding_mode", "zeros", "border", "reflection")
    source = (x.widen() if is_float(x.dtype) else x.cast(FLOAT32)).move_axis(1, x.rank - 1)

    def taps(axis: int, size: Size) -> Taps:
        unit = (grid.at(rank + 1, rank - 1 - axis).cast(source.dtype) + 1) * 0.5
        places = unit * (size - 1) if aligned else unit * size - 0.5
        if mode == "nearest":
            places = _mirrored(places, size, aligned) if padding == "reflection" else places
            around = [(places.apply(graph.RoundOp), places.like(1, places.shape))]
        else:
            around = _Filter(-0.75 if "cubic" in mode else None).taps(places)
        for position, weight in around:
            position = _mirrored(position, size, aligned) if padding == "reflection" else position
            yield _tap(position, weight, size, zeros=padding == "zeros")

    images = x.iota(x.shape[0]).along(0, rank + 1)
    terms = _corners(source, [images], [taps(axis, size) for axis, size in enumerate(x.shape[2:])])
    return _saturated(_total(terms).move_axis(x.rank - 1, 1), x.dtype)


@rule("RoiAlign")
def roi_align(node: Node, x: Expr, boxes: Expr, images: Expr) -> Expr:
    fits = x.rank == 4 and images.rank == 1 and same_shape(boxes.shape, (images.size, 4))
    expect(fits, "it needs images with 4 axes, and 4 coordinates and an image for each region")
    if (ratio := node.integer("sampling_ratio")) <= 0:
        raise UnsupportedError("a count of samples that follows the data needs a sampling_ratio")
    modes = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = node.choice("coordinate_transformation_mode", modes, "output_half_pixel")
    boxes = boxes.widen() * node.real("spatial_scale") - shift

    # The samples' axes are the region, and then a bin and a sample in it for each direction.
    def taps(axis: int, bins: int) -> Taps:
        size, start = x.shape[2 + axis], boxes.at(1, 1 - axis).along(0, 5)
        extent = boxes.at(1, 3 - axis).along(0, 5) - start
        steps = (x.iota(bins * ratio).cast(boxes.dtype) + 0.5) / (bins * ratio)
        steps = steps.reshape(bins, ratio, *[1, 1] * (1 - axis))
        places = start + steps * (extent if shift else extent.maximum(1))
        for position, weight in _Filter(None).taps(places.clip(0, size - 1)):
            yield _tap(position, weight.where(places.eq(places.clip(-1, size))), size, zeros=False)

    around = [taps(0, node.integer("output_height")), taps(1, node.integer("output_width"))]
    terms = _corners(x.widen().move_axis(1, 3), [images.along(0, 5)], around)
    if node.keyword("mode", "avg", "max") == "avg":
        y = _total(terms).mean([2, 4])
    else:
        y = reduce(Expr.maximum, terms).reduce(graph.Combiner.MAX, [2, 4])
    return y.squeeze([2, 4]).move_axis(3, 1).cast(x.dtype)


@rule("DeformConv")
def deformable_conv(
    node: Node,
    x: Expr,
    kernel: Expr,
    offsets: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
) -> Expr:
    (batch, channels, *field), (outputs, _, *sizes) = x.shape, kernel.shape
    windows, rank, count = stated_windows(node, x.shape[2:], sizes), len(field), prod(sizes)
    sets, groups = node.integer("offset_group"), node.integer("group")
    result = [w.output_size(size, n) for w, size, n in zip(windows, field, sizes, strict=True)]
    wanted = (batch, sets * count * rank, *result)
    expect(same_shape(offsets.shape, wanted), f"its offsets must have shape {list(wanted)}")
    offsets = offsets.widen().reshape(batch, sets, count, rank, *result)

    # The samples' axes are the image, the set of offsets, the kernel's tap, and the result's own.
    def taps(axis: int, window: graph.Window) -> Taps:
        tap = (x.iota(count) / prod(sizes[axis + 1 :])).rem(sizes[axis]).along(0, rank + 1)
        starts = x.iota(result[axis]).along(axis, rank) * window.stride - window.pad[0]
        places = (starts + tap * window.kernel_dilation).cast(offsets.dtype) + offsets.at(3, axis)
        for position, weight in _Filter(None).taps(places):
            yield _tap(position, weight, field[axis], zeros=True)

    source = x.widen().reshape(batch, sets, channels // sets, *field).move_axis(2, rank + 2)
    leading = [x.iota(size).along(axis, rank + 3) for axis, size in enumerate((batch, sets))]
    samples = _total(_corners(source, leading, [taps(*each) for each in enumerate(windows)]))
    samples = samples * mask.widen().reshape(*samples.shape[:-1], 1) if mask else samples
    depth = channels // groups * count
    columns = samples.move_axis(rank + 3, 2).reshape(batch, groups, depth, prod(result))
    y = kernel.widen().reshape(groups, outputs // groups, depth).matmul(columns)
    return biased(y.reshape(batch, outputs, *result).cast(x.dtype), bias)
