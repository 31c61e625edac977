"""The description of a codelet that every kernel generator starts from."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import gcd

from ....dialects.strided import Layout
from ....support.dims import Size, multiple_of, upper
from ....support.dtypes import Shape
from ..source import KernelOperand, KernelWriter, Lanes
from ..target import Target


@dataclass(frozen=True)
class CodeletCall:
    """A codelet's operands as addresses, its grid, and the CPU that will run it."""

    inputs: Sequence[KernelOperand]
    outputs: Sequence[KernelOperand]
    space: Shape
    extents: Shape
    target: Target

    @property
    def output(self) -> KernelOperand:
        return self.outputs[0]

    @property
    def granule(self) -> int:
        """A number that provably divides each vertex's extent along the last axis."""
        return gcd(multiple_of(self.space[-1]), multiple_of(self.extents[-1]))

    def with_an_axis(self) -> "CodeletCall":
        """The same call, with a first axis of size 1 if its space has none."""
        if self.space:
            return self

        def lifted(operand: KernelOperand) -> KernelOperand:
            return operand.viewed(Layout((1, *operand.shape), (0, *operand.layout.strides)))

        inputs, outputs = [*map(lifted, self.inputs)], [*map(lifted, self.outputs)]
        return replace(self, inputs=inputs, outputs=outputs, space=(1,), extents=(1,))

    @contextmanager
    def pointwise(self, k: KernelWriter, width: int) -> Generator[tuple[list[str], Lanes]]:
        """The loops over a vertex's box, with vectors of up to `width` along the last axis."""
        *outer, inner = k.vertex_box(self.space, self.extents)
        index, width = f"i{len(outer)}", narrowed(width, self.space[-1])
        with k.loops(outer) as indices, k.vector_loop(index, inner, width, self.granule) as lanes:
            yield [*indices, index], lanes


def narrowed(width: int, size: Size) -> int:
    """The vector width, halved for as long as that spares an axis of `size` from idle lanes."""
    most, unit = max(upper(size), 1), multiple_of(size)
    while width >= 2 * most or (width > 8 and unit % width and unit % 8 == 0):
        width //= 2
    return width
