"""Building the body of a `graph.attention` from the elementwise ops that it takes in."""

from collections.abc import Sequence

from xdsl.ir import Region, SSAValue

from ....dialects.graph import Emitter
from ....dialects.strided import Layout
from ....dialects.types import dtype_of, shape_of
from ....support.dtypes import FLOAT32, Shape
from ...analysis.matching import splat_source
from ...utils.body_builder import BodyBuilder


def reshaped_operand(shape: Shape, old: Shape, new: Shape) -> Shape | None:
    """The shape for an operand that broadcasts to `old`, once that is reshaped to `new`.

    It is None if the operand would have to be repeated in memory.
    """
    if old == new:
        return shape
    layout = Layout.dense(shape).broadcast(old).reshape(new)
    return None if layout is None else layout.unbroadcast_shape


class ScoresBuilder:
    """A body under construction, with its extras. The graph stays as it is until `extras`."""

    def __init__(self) -> None:
        self.emit = BodyBuilder()
        self.product = self.emit.argument(FLOAT32)
        self.elements: dict[tuple[SSAValue, Shape], SSAValue] = {}
        """The argument for each tensor, and for each shape in which it is read."""

        self.fits = True
        """Whether every tensor so far can broadcast to the scores."""

    def element(self, tensor: SSAValue, old: Shape, new: Shape) -> SSAValue:
        """The element of a tensor that broadcasts to `old`, where the scores have shape `new`."""
        if constant := splat_source(tensor):
            return self.emit.constant(constant.value.array(()), dtype_of(tensor))
        shape = reshaped_operand(shape_of(tensor), old, new)
        self.fits &= shape is not None
        if (key := (tensor, shape or ())) not in self.elements:
            self.elements[key] = self.emit.argument(dtype_of(tensor))
        return self.elements[key]

    def body(self, results: Sequence[SSAValue]) -> Region | None:
        """The body that yields these, or None if it would only pass the product on."""
        is_empty = list(results) == [self.product] and not self.elements
        return None if is_empty else self.emit.finish(results)

    def extras(self, emit: Emitter) -> list[SSAValue]:
        return [emit.reshape(tensor, shape) for tensor, shape in self.elements]
