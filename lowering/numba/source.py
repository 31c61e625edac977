"""The writer of a kernel's source, which also collects the arguments for one launch of it.

Sizes, strides and addresses are arguments, so one kernel serves every shape. Nothing that a model
names ever appears in the source.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from hashlib import sha256
from math import prod
from textwrap import dedent, fill, indent
from typing import TypeAlias

from ...dialects.strided import Layout
from ...support.dims import Size, multiple_of
from ...support.dtypes import DTYPE_NAMES, DType, Shape
from ...support.sizes import ceil_div


@dataclass(frozen=True)
class Kernel:
    """A Python function of 64-bit words, over the intrinsics. Numba compiles it alone."""

    kind: str
    parameters: tuple[str, ...]
    body: str

    @cached_property
    def name(self) -> str:
        return f"{self.kind}_{sha256(f'{self.parameters}{self.body}'.encode()).hexdigest()[:12]}"

    @property
    def source(self) -> str:
        header = _wrapped(f"def {self.name}({', '.join(self.parameters)}):", 99)
        return f"{header}\n{indent(dedent(self.body).strip(), '    ')}\n"


@dataclass(frozen=True)
class Address:
    """An address that is known at run time: `offset` bytes past what a driver's register holds."""

    register: int
    offset: int = 0

    def __add__(self, offset: int) -> "Address":
        return Address(self.register, self.offset + offset)


Argument: TypeAlias = "Size | Address | Kernel"


@dataclass(frozen=True)
class Launch:
    """A kernel with its arguments, to be run once for each vertex."""

    kernel: Kernel
    vertices: Size
    arguments: tuple[Argument, ...]

    def only_if(self, flag: Size) -> "Launch":
        """The same launch where the flag is 1, and one of no vertices where it is 0."""
        return replace(self, vertices=self.vertices * flag)

    def at(self, addresses: Sequence[Address]) -> "Launch":
        """The same launch with `addresses[n]` in the place of each register `n`."""
        moved = (
            addresses[x.register] + x.offset if isinstance(x, Address) else x
            for x in self.arguments
        )
        return Launch(self.kernel, self.vertices, tuple(moved))


@dataclass(frozen=True)
class KernelOperand:
    """A memref as a kernel gets it: an address, with a layout and an element type."""

    address: Address
    layout: Layout
    dtype: DType

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    def byte_stride(self, axis: int) -> Size:
        return self.layout.strides[axis] * self.dtype.itemsize

    def viewed(self, layout: Layout) -> "KernelOperand":
        return KernelOperand(self.address, layout, self.dtype)


def vector_type(lanes: int, dtype: DType) -> str:
    """The name of a vector type in the source, such as `"8xf32"`."""
    return f'"{lanes}x{DTYPE_NAMES[dtype]}"'


@dataclass(frozen=True)
class Lanes:
    """The elements that one iteration handles: `count` of `width`, along one axis."""

    width: int = 1
    count: str = "1"

    def splat(self, dtype: DType, value: object) -> str:
        return f"splat({vector_type(self.width, dtype)}, {value})"


SCALAR = Lanes()


@dataclass(frozen=True)
class Cursor:
    """An operand as the source sees it: the names of its address and of its strides in bytes."""

    name: str
    dtype: DType
    strides: tuple[str, ...]
    lane_stride: str

    def address(self, indices: Sequence[str]) -> str:
        pairs = zip(indices, self.strides, strict=True)
        return " + ".join([self.name, *(f"{i} * {s}" for i, s in pairs if "0" not in (i, s))])

    def load(self, indices: Sequence[str], lanes: Lanes) -> str:
        return f"load({self._access(indices, lanes)})"

    def store(self, indices: Sequence[str], lanes: Lanes, value: str) -> str:
        return f"store({self._access(indices, lanes)}, {value})"

    def _access(self, indices: Sequence[str], lanes: Lanes) -> str:
        type = vector_type(lanes.width, self.dtype)
        return f"{type}, {self.address(indices)}, {self.lane_stride}, {lanes.count}"


STEP_PARAMETERS = ("args", "vertex", "workspace", "errors")

_DEEPEST_NEST = 8
"""The most loops in one nest. Python compiles at most 20 deep, and a kernel has up to two nests."""


class KernelWriter:
    """A builder of one kernel's source, line by line, and of the arguments that it unpacks."""

    def __init__(self, kind: str, parameters: Sequence[str] = STEP_PARAMETERS):
        self._kind, self._parameters = kind, tuple(parameters)
        self._arguments: dict[str, Argument] = {}
        self._lines: list[str] = []
        self._depth = 0
        self._vertices: Size = 1

    def argument(self, name: str, value: Argument) -> str:
        assert name not in self._arguments
        self._arguments[name] = value
        return name

    def declare(self, **arguments: Argument) -> None:
        """Adds arguments that the source then uses by name."""
        for name, value in arguments.items():
            self.argument(name, value)

    def operand(self, name: str, operand: KernelOperand, lane_axis: int | None = None) -> Cursor:
        """Declares an operand. The kernel is specialised on how it steps along `lane_axis`."""
        self.argument(name, operand.address)
        strides: list[str] = []
        for axis, stride in enumerate(operand.layout.strides):
            if axis == lane_axis and stride in (0, 1):
                strides.append(str(operand.byte_stride(axis)))
            else:
                strides.append(self.argument(f"{name}_step{axis}", operand.byte_stride(axis)))
        lane_stride = str(operand.dtype.itemsize) if lane_axis is None else strides[lane_axis]
        return Cursor(name, operand.dtype, tuple(strides), lane_stride)

    def finishing_operands(self, operands: Sequence[KernelOperand], lane_axis: int) -> list[Cursor]:
        """Declares an output and then the extras of its epilogue."""
        names = ["out", *(f"extra{n}" for n in range(len(operands) - 1))]
        return [self.operand(*pair, lane_axis) for pair in zip(names, operands, strict=True)]

    def write(self, text: str) -> None:
        self._lines.append(_indented(text, self._depth))

    @contextmanager
    def block(self, header: str) -> Generator[None]:
        self.write(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def vertex_box(self, space: Shape, extents: Shape, fastest: Sequence[int] = ()) -> list[str]:
        """Writes the bounds `first, last` of a vertex along each axis, and returns their names.

        Consecutive vertices differ along the axes in `fastest` first.
        """
        for axis in dict.fromkeys([*fastest, *reversed(range(len(space)))]):
            size = self.argument(f"size{axis}", space[axis])
            extent = self.argument(f"extent{axis}", extents[axis])
            self.write(f"first{axis}, last{axis}, vertex = split(vertex, {size}, {extent})")
        self._vertices = prod(ceil_div(size, n) for size, n in zip(space, extents, strict=True))
        return [f"first{axis}, last{axis}" for axis in range(len(space))]

    @contextmanager
    def loops(self, ranges: Sequence[str], index: str = "i") -> Generator[list[str]]:
        """A nest of loops over the ranges. It yields the names of their indices."""
        indices = [f"{index}{axis}" for axis in range(len(ranges))]
        loops = list(zip(indices, ranges, strict=True))
        with ExitStack() as stack:
            if len(loops) > _DEEPEST_NEST:
                outer, loops = loops[: 1 - _DEEPEST_NEST], loops[1 - _DEEPEST_NEST :]
                stack.enter_context(self._collapsed(outer, f"{index}_flat"))
            for name, bounds in loops:
                stack.enter_context(self.block(f"for {name} in range({bounds})"))
            yield indices

    @contextmanager
    def _collapsed(self, loops: Sequence[tuple[str, str]], flat: str) -> Generator[None]:
        """One loop that counts through the same indices as a nest, in the same order."""
        for name, bounds in loops:
            first, _, last = bounds.rpartition(", ")
            self.write(f"{name}_first, {name}_count = {first or 0}, {last} - {first or 0}")
        with self.block(f"for {flat} in range({' * '.join(f'{name}_count' for name, _ in loops)})"):
            for name, _ in reversed(loops):
                self.write(f"{flat}, {name} = divide({flat}, {name}_count)\n{name} += {name}_first")
            yield

    @contextmanager
    def vector_loop(self, index: str, bounds: str, width: int, granule: Size) -> Generator[Lanes]:
        """A loop over `first, last`, a multiple of `granule` apart. Its last lanes may be idle."""
        if multiple_of(granule) % width == 0:
            with self.block(f"for {index} in range({bounds}{f', {width}' if width > 1 else ''})"):
                yield Lanes(width, str(width))
        else:
            with self.blocked_loop(index, bounds, str(width), "count"):
                yield Lanes(width, "count")

    @contextmanager
    def blocked_loop(self, index: str, bounds: str, step: str | int, size: str) -> Generator[None]:
        """A loop over `first, last` in blocks of `step`. `size` names the length of each block."""
        with self.block(f"for {index} in range({bounds}, {step})"):
            self.write(f"{size} = least({step}, {bounds.rpartition(', ')[2]} - {index})")
            yield

    @contextmanager
    def even_loop(self, index: str, bounds: str, step: str | int, size: str) -> Generator[None]:
        """A blocked loop whose last two blocks are about equal, as a very short one is slow."""
        first, _, last = bounds.rpartition(", ")
        self.write(f"{index}, {size} = {first}, 0")
        with self.block(f"while {index} + {size} < {last}"):
            self.write(f"""
                {index} += {size}
                {size} = {last} - {index}
                {size} = either({size} > {step}, least({step}, ({size} + 1) >> 1), {size})
            """)
            yield

    def kernel(self) -> Kernel:
        names, lines = list(self._arguments), self._lines
        if names:
            lines = [_wrapped(f"({', '.join(names)},) = unpack(args, {len(names)})", 95), *lines]
        return Kernel(self._kind, self._parameters, "\n".join(lines))

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return tuple(self._arguments.values())

    def launch(self, *helpers: "KernelWriter") -> Launch:
        """The kernel with its arguments, followed by those of the `helpers` that it invokes."""
        arguments = [argument for writer in (self, *helpers) for argument in writer.arguments]
        return Launch(self.kernel(), self._vertices, tuple(arguments))


@lru_cache(maxsize=1 << 10)
def _indented(text: str, depth: int) -> str:
    return indent(dedent(text).strip("\n").rstrip(), "    " * depth)


@lru_cache(maxsize=1 << 8)
def _wrapped(line: str, width: int) -> str:
    head, equals, tail = line.partition(" = ")
    return fill(head, width - len(equals + tail), subsequent_indent="    ") + equals + tail
