"""A decoder's key-value cache: the op that writes it in place, and attention that reads it.

Each half of a cache is a second factor in panels, which kernels read where it lies. Keys have the
shape `[heads, capacity / 16, D, 16]`, with a place in each lane. Values have the shape
`[heads, ceil(E / 16), capacity, 16]`, with a place in each row.

A cache on disk lies by places instead, as `[capacity, heads, width]`, so that a token is one write.
"""

from collections.abc import Iterable, Sequence
from math import prod

from xdsl.dialects.builtin import SymbolRefAttr, TensorType, UnitAttr
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
)
from xdsl.traits import EffectInstance

from ....support.dims import Size, is_static
from ....support.dtypes import FLOAT32, INT32, INT64, DType, Shape, StaticShape
from ....support.sizes import ceil_div
from ...interfaces import reads, writes
from ...syntax import OPERAND_TYPES, Integer, flag, integer, require
from ...types import dtype_of, shape_of, tensor_type
from ..panels import PANEL_WIDTH
from .attention import (
    SCORES_SIGNATURE,
    WIDEST_HEAD,
    HasScoreBody,
    check_attention_dtypes,
    check_scoring,
)
from .base import check_broadcast
from .variables import VariableAccessOp, VariableOp

MOST_PLACES = 1 << 30
"""The largest capacity of a cache. A score body takes positions as i32."""


def cache_shape(heads: int, capacity: int, width: int, holds_keys: bool) -> StaticShape:
    """The shape of a cache's keys or values. The capacity is rounded up to whole panels."""
    panels = ceil_div(capacity, PANEL_WIDTH)
    if holds_keys:
        return heads, panels, width, PANEL_WIDTH
    return heads, ceil_div(width, PANEL_WIDTH), panels * PANEL_WIDTH, PANEL_WIDTH


def places_in(cache: Shape, holds_keys: bool) -> int:
    """The number of places in keys or values of this shape."""
    if lies_by_places(cache):
        return int(cache[0])
    return int(cache[1] * PANEL_WIDTH if holds_keys else cache[2])


def lies_by_places(cache: Shape) -> bool:
    """Whether keys or values of this shape are `[capacity, heads, width]`, and not in panels."""
    return len(cache) == 3


def panels_of(values: Shape) -> int:
    """The number of panels that a head's values fill."""
    return ceil_div(int(values[2]), PANEL_WIDTH) if lies_by_places(values) else int(values[1])


def _check_cache(
    cache: Shape, heads: Size, width: Size, holds_keys: bool, by_places: bool = False
) -> None:
    half = "keys" if holds_keys else "values"
    is_known = (by_places or len(cache) == 4) and is_static((*cache, heads, width))
    require(is_known, f"cached {half} need four axes, and heads of no open size", cache)
    require(0 < width <= WIDEST_HEAD, f"a head must have 1 to {WIDEST_HEAD} elements", width)
    capacity = places_in(cache, holds_keys)
    require(0 < capacity <= MOST_PLACES, f"a cache has 1 to {MOST_PLACES} places", capacity)
    wanted = cache_shape(int(heads), capacity, int(width), holds_keys)
    wanted = (capacity, heads, width) if by_places else wanted
    require(cache == wanted, f"the cached {half} must have shape {list(wanted)}", cache)


def _check_indices(indices: Sequence[SSAValue], tokens: Size) -> None:
    for index in indices:
        fits = (shape_of(index), dtype_of(index)) == ((tokens,), INT64)
        require(fits, f"each of the {tokens} tokens needs an index in i64", index.type)


def check_append(new: SSAValue, places: SSAValue, cache: Attribute, holds_keys: bool) -> None:
    """Verifies the operands of an append, at either level."""
    shape = shape_of(new)
    require(len(shape) == 3, "what is appended must be [tokens, heads, width]", shape)
    _check_indices([places], shape[0])
    _check_cache(shape_of(cache), shape[1], shape[2], holds_keys)
    check_attention_dtypes([dtype_of(new), dtype_of(cache)])


def check_cached_attention(
    operands: Sequence[SSAValue], result: Attribute, window: Integer | None, body: Region | None
) -> None:
    """Verifies attention on a cache, at either level, but for the shapes of the extras."""
    query, keys, values, places, positions, *extras = operands
    shape, given = shape_of(query), shape_of(result)
    require(len(shape) == 4, "the query must be [tokens, heads, group, width]", shape)
    require(is_static(shape[2:3]), "a group has no open size", shape)
    require(given[:-1] == shape[:-1], f"the result must start with {list(shape[:-1])}", given)
    _check_indices([places, positions], shape[0])
    by_places = lies_by_places(shape_of(keys)) and lies_by_places(shape_of(values))
    _check_cache(shape_of(keys), shape[1], shape[-1], True, by_places)
    _check_cache(shape_of(values), shape[1], given[-1], False, by_places)
    capacities = places_in(shape_of(keys), True), places_in(shape_of(values), False)
    require(len(set(capacities)) == 1, "keys and values must have one capacity", capacities)
    require(window is None or window.value.data > 0, "a window holds at least one key", window)
    check_attention_dtypes([dtype_of(result)])
    check_scoring([query, keys, values], extras, body, [1], [FLOAT32, INT32, INT32])


@irdl_op_definition
class AppendOp(VariableAccessOp):
    """Writes each token's `new[T, heads, width]` into a cache, at its index in `places[T]`.

    The variable holds values, as `[heads, ceil(width / 16), capacity, 16]`, or with `keys` keys, as
    `[heads, capacity / 16, width, 16]`. Elements are rounded to its type. Of tokens with one place
    the last counts, and a place out of range stops the run.

    Example:
        graph.variable @k : tensor<2x4x8x16xf32> = #graph.bound
        graph.append keys @k, %new at %places : tensor<3x2x8xf32>, tensor<3xi64>
    """

    name = "graph.append"
    new = operand_def(TensorType)
    places = operand_def(TensorType)
    keys = opt_prop_def(UnitAttr)
    assembly_format = f"(`keys` $keys^)? $variable `,` $new `at` $places {OPERAND_TYPES}"

    def __init__(self, variable: VariableOp, new: SSAValue, places: SSAValue, holds_keys: bool):
        properties = {"variable": SymbolRefAttr(variable.sym_name), "keys": flag(holds_keys)}
        super().__init__(operands=[new, places], properties=properties)

    def effects(self) -> Iterable[EffectInstance]:
        return reads(self.variable), writes(self.variable)


@irdl_op_definition
class CachedAttentionOp(HasScoreBody):
    """Causal attention of `query[T, heads, G, D]` on a cache, which gives `[T, heads, G, E]`.

    Keys and values lie as `graph.append` writes them, or both as `[capacity, heads, width]`. The G
    queries of a group share a head.
    A token attends to the places from `place - position` to its own, or to the last `window` of
    them. No other place has any effect, and a range that leaves the cache stops the run.

    The body `scores` takes a product, the key's position and the query's as i32, and an element of
    each of `extras`, which broadcast to `[T, heads, G]`. All work is in f32.

    Example:
        %y = graph.cached_attention %query, %keys, %values at %places, %positions window 32
          : tensor<3x2x4x8xf32>, tensor<2x4x8x16xf32>, tensor<2x1x64x16xf32>, tensor<3xi64>,
            tensor<3xi64> -> tensor<3x2x4x8xf32>
    """

    name = "graph.cached_attention"
    query = operand_def(TensorType)
    keys = operand_def(TensorType)
    values = operand_def(TensorType)
    places = operand_def(TensorType)
    positions = operand_def(TensorType)
    window = opt_prop_def(Integer)
    assembly_format = (
        "$query `,` $keys `,` $values `at` $places `,` $positions (`window` $window^)? "
        + SCORES_SIGNATURE
    )

    def __init__(
        self,
        factors: Sequence[SSAValue],
        places: SSAValue,
        positions: SSAValue,
        width: int,
        dtype: DType,
        window: int | None = None,
        extras: Sequence[SSAValue] = (),
        scores: Region | None = None,
    ):
        """`factors` are the query, the keys and the values, and `width` is E."""
        properties = {"window": None if window is None else integer(window)}
        declared = tensor_type([width], dtype)
        super().__init__([*factors, places, positions, extras], properties, declared)
        if scores is not None:
            self.add_region(scores)

    @property
    def flops(self) -> Size:
        """The operations where each token sees half of what it could. Positions are data."""
        *rows, depth = shape_of(self.query)
        capacity = places_in(shape_of(self.keys), holds_keys=True)
        reach = capacity if self.window is None else min(self.window.value.data, capacity)
        return prod(rows) * reach * (depth + shape_of(self.result)[-1])

    def infer_type(self) -> TensorType:
        shape = (*shape_of(self.query)[:-1], *shape_of(self.result)[-1:])
        return tensor_type(shape, dtype_of(self.result))

    def verify_(self) -> None:
        check_cached_attention(self.operands, self.result.type, self.window, self.scores)
        super().verify_()
        check_broadcast("extra operands", self.extras, shape_of(self.query)[:-1])
