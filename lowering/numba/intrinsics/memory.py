"""Loads and stores of vectors. Addresses are words, strides are bytes, and nothing is aligned."""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from llvmlite import ir
from numba import types

from .arithmetic import narrow, widen
from .vectors import (
    INDEX,
    WORD,
    Vector,
    VectorType,
    bits_of,
    call,
    in_registers,
    intrinsic,
    llvm_element,
    parse_vector,
    pointer,
    summed_as,
    word,
)


def _stored(element: str) -> str:
    return "i8" if element == "i1" else element


def _by_count(builder: Any, lanes: int, count: Any, access: Callable[[Any], Any]) -> Any:
    """Makes the access with all lanes or, on a rare path, with the first `count`."""
    if isinstance(count, int):
        return access(None if count == lanes else word(count))
    incoming: list[tuple[Any, Any]] = []
    with builder.if_else(builder.icmp_signed("==", count, WORD(lanes)), likely=True) as branches:
        for branch, active in zip(branches, (None, count), strict=True):
            with branch:
                incoming.append((access(active), builder.block))
    if incoming[0][0] is None:
        return None
    merged = builder.phi(incoming[0][0].type)
    for value, block in incoming:
        merged.add_incoming(value, block)
    return merged


def _mask(builder: Any, lanes: int, count: Any) -> Vector:
    counts = Vector.repeat(builder, builder.trunc(count, INDEX), lanes, "i32")
    return counts.compare(">", Vector.of(builder, list(range(lanes)), "i32"))


def _lane_pointer(builder: Any, address: Any, stride: Any, lane: int, count: Any) -> Any:
    """The address of one lane. Idle lanes point at the first element, which is always there."""
    offset = builder.mul(word(stride), WORD(lane))
    if count is not None:
        offset = builder.select(builder.icmp_signed(">", count, WORD(lane)), offset, WORD(0))
    return pointer(builder, address, offset)


def load_stored(builder: Any, name: str, address: Any, stride: Any, count: Any) -> Vector:
    """The elements as memory holds them. Idle lanes hold anything."""
    lanes, element = parse_vector(name)
    element = _stored(element)
    scalar = llvm_element(element)
    type = ir.VectorType(scalar, lanes)

    def contiguous(active: Any) -> Any:
        if active is None:
            return builder.load(pointer(builder, address), typ=type, align=1)
        arguments = pointer(builder, address), INDEX(1), _mask(builder, lanes, active).value
        return call(builder, _masked("load", type), type, *arguments, ir.Constant(type, None))

    def strided(active: Any) -> Any:
        result = Vector(builder, ir.Constant(type, ir.Undefined), element)
        for lane in range(lanes):
            at = _lane_pointer(builder, address, stride, lane, active)
            result = result.with_lane(lane, builder.load(at, typ=scalar, align=1))
        return result.value

    if stride == 0:
        value = builder.load(pointer(builder, address), typ=scalar, align=1)
        return Vector.repeat(builder, value, lanes, element)
    access = contiguous if stride == bits_of(element) // 8 else strided
    return Vector(builder, _by_count(builder, lanes, count, access), element)


def _masked(access: str, type: Any) -> str:
    element = {"float": "f32", "double": "f64"}.get(str(type.element), type.element)
    return f"llvm.masked.{access}.v{type.count}{element}.p0"


def _loaded_type(convert: Callable[[str], str]) -> Callable[..., VectorType]:
    def returns(name: str, *_: Any) -> VectorType:
        lanes, element = parse_vector(name)
        return VectorType(lanes, convert(element))

    return returns


@intrinsic(_loaded_type(in_registers))
def load(builder: Any, name: str, address: Any, stride: Any, count: Any) -> Vector:
    """`count` elements of a vector such as "8xf16", with 16-bit floats widened to f32."""
    stored, element = load_stored(builder, name, address, stride, count), parse_vector(name)[1]
    return stored.compare("!=", 0) if element == "i1" else widen(stored)


@intrinsic(_loaded_type(summed_as))
def load_widened(builder: Any, name: str, address: Any, stride: Any, count: Any) -> Vector:
    """The vector that `load` gives, in the type in which products of its elements are summed."""
    element, loaded = parse_vector(name)[1], load(builder, name, address, stride, count)
    return loaded.convert("zext" if element.startswith("u") else "sext", summed_as(element))


@intrinsic()
def store(builder: Any, name: str, address: Any, stride: Any, count: Any, vector: Vector) -> None:
    """Stores `count` elements, narrowed to the element type that `name` gives."""
    lanes, element = parse_vector(name)
    if element in ("f16", "bf16"):
        stored = narrow(vector, element)
    else:
        stored = vector.convert("zext" if element == "i1" else "trunc", _stored(element))

    def contiguous(active: Any) -> None:
        if active is None:
            builder.store(stored.value, pointer(builder, address), align=1)
            return
        arguments = pointer(builder, address), INDEX(1), _mask(builder, lanes, active).value
        call(builder, _masked("store", stored.value.type), ir.VoidType(), stored.value, *arguments)

    def strided(active: Any) -> None:
        # Backwards, so that the first lane overwrites what the idle ones wrote in its place.
        for lane in reversed(range(lanes)):
            at = _lane_pointer(builder, address, stride, lane, active)
            builder.store(stored.lane(lane), at, align=1)

    _by_count(
        builder, lanes, count, contiguous if stride == bits_of(stored.element) // 8 else strided
    )


@intrinsic(lambda vector, *_: vector)
def pad(builder: Any, vector: Vector, count: Any, filler: Vector) -> Any:
    """The first `count` lanes of the vector, and the others of `filler`."""

    def blend(active: Any) -> Any:
        if active is None:
            return vector.value
        return filler.unless(_mask(builder, vector.lanes, active), vector).value

    return _by_count(builder, vector.lanes, count, blend)


@intrinsic(lambda vector, _width: vector)
def first_of_each(builder: Any, vector: Vector, width: int) -> Vector:
    """Fills each run of `width` lanes with the first of them."""
    return vector.shuffle([lane - lane % width for lane in range(vector.lanes)])


@intrinsic()
def prefetch(builder: Any, address: Any) -> None:
    """Asks for a line in the level 2 cache. No address faults."""
    read, level_2, data = INDEX(0), INDEX(2), INDEX(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer(builder, address), read, level_2, data)


@intrinsic(types.int64)
def peek(builder: Any, address: Any) -> Any:
    return builder.load(pointer(builder, address), typ=WORD, align=8)


@intrinsic()
def poke(builder: Any, address: Any, value: Any) -> None:
    builder.store(word(value), pointer(builder, address), align=8)


@intrinsic(lambda _address, count: types.UniTuple(types.int64, count))
def unpack(builder: Any, address: Any, count: int) -> list[Any]:
    """The `count` words from an address on."""
    return [peek(builder, pointer(builder, address, 8 * n)) for n in range(count)]


@intrinsic()
def fail(builder: Any, errors: Any, index: Any, limit: Any) -> None:
    """Reports an index out of range. The driver stops after this step."""
    for n, value in enumerate((1, index, limit)):
        poke(builder, pointer(builder, errors, 8 * n), value)


@intrinsic()
def transpose_block(
    builder: Any, name: str, rows: int, source: Any, source_step: Any, target: Any, target_step: Any
) -> None:
    """Stores the columns of `rows` vectors: `target_step` apart if square, or else with no gaps."""
    lanes, element = parse_vector(name)
    size = bits_of(element) // 8

    def at(start: Any, step: Any, row: int) -> Any:
        return pointer(builder, start, builder.mul(word(step), WORD(row)))

    vectors = [load(builder, name, at(source, source_step, n), size, lanes) for n in range(rows)]
    if rows < lanes:
        while len(vectors) > 1:
            pairs = zip_longest(vectors[::2], vectors[1::2])
            vectors = [a.shuffle(list(range(2 * a.lanes)), b) for a, b in pairs]
        order = [row * lanes + lane for lane in range(lanes) for row in range(rows)]
        store(
            builder, f"{len(order)}x{element}", target, size, len(order), vectors[0].shuffle(order)
        )
        return
    half = lanes // 2
    zips = [[start + n + side for n in range(half) for side in (0, lanes)] for start in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [a.shuffle(order, b) for a, b in pairs for order in zips]
    for n, vector in enumerate(vectors):
        store(builder, name, at(target, target_step, n), size, lanes, vector)
