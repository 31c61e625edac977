"""The shapes and the FLOPs of an octave convolution layer, and of each of its paths."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import prod

from xdsl.utils.exceptions import VerifyException

from ...dialects.graph import Window
from ...dialects.types import check_size
from ...frontend.builder.ops.octave import PATHS, low_channels
from ...support.dtypes import FLOAT32, DType, StaticShape
from ...support.errors import OptionError
from ...support.messages import shape_text

LEARNING_RATE = 0.05

FORWARD, BACKWARD, UPDATE = PASSES = ("fwd", "bwd", "wu")

_PARTS = {"l": "lo", "h": "hi"}


@dataclass(frozen=True)
class Path:
    """One of a layer's convolutions, between any pooling and any upsampling.

    Its name gives the frequencies of its input and its output: `hl` goes from high to low. Shapes
    hold all the groups.
    """

    name: str
    input_shape: StaticShape
    weight_shape: StaticShape
    output_shape: StaticShape
    flops: int
    """The floating-point operations of any one pass. Zeros from padding and dilation are free."""

    @property
    def source(self) -> str:
        return f"x_{_PARTS[self.name[0]]}"

    @property
    def destination(self) -> str:
        return f"y_{_PARTS[self.name[1]]}"

    @property
    def is_pooled(self) -> bool:
        return self.name == "hl"

    @property
    def is_upsampled(self) -> bool:
        return self.name == "lh"

    def label(self, phase: str) -> str:
        """The label of the path's steps in a pass, such as `fwd/HL`."""
        return f"{phase}/{self.name.upper()}"


@dataclass(frozen=True)
class Layer:
    """An octave convolution, whose channels are divided into high and low frequencies.

    The alphas are the shares that are low. Channels are those of one group, and `field` is the
    spatial shape of the high input.
    """

    field: StaticShape
    kernel: StaticShape
    windows: tuple[Window, ...]
    input_channels: int
    output_channels: int
    alpha_in: Fraction
    alpha_out: Fraction
    batch: int
    groups: int
    input_type: DType
    output_type: DType

    def __post_init__(self) -> None:
        ends = {path.name: path.output_shape[2:] for path in self.paths}
        if {"lh", "hh"} <= ends.keys() and tuple(2 * n for n in ends["lh"]) != ends["hh"]:
            raise OptionError(
                f"the high output has the field {shape_text(ends['hh'])} on path HH, but twice "
                f"{shape_text(ends['lh'])} on path LH; pad so that the field keeps its size"
            )

    @cached_property
    def paths(self) -> list[Path]:
        """The paths that have channels at both ends."""
        inputs = _divided(self.input_channels, self.alpha_in)
        outputs = _divided(self.output_channels, self.alpha_out)
        sides = ((name, inputs[name[0]], outputs[name[1]]) for name in PATHS)
        return [self._path(name, *channels) for name, *channels in sides if all(channels)]

    @property
    def inputs(self) -> dict[str, StaticShape]:
        return {
            path.source: (*path.input_shape[:2], *self.field)
            if path.is_pooled
            else path.input_shape
            for path in self.paths
        }

    @property
    def plain_flops(self) -> int | None:
        """The FLOPs of one pass with no low channels, or None if the window does not allow that."""
        try:
            return self._path("hh", self.input_channels, self.output_channels).flops
        except OptionError:
            return None

    def _path(self, name: str, inputs: int, outputs: int) -> Path:
        field = self.field
        if name != "hh":
            if any(size % 2 for size in field):
                raise OptionError(
                    f"low channels have half the field, so every size in it must be even, got "
                    f"{shape_text(field)}; an odd field needs --alpha=0"
                )
            field = tuple(size // 2 for size in field)
        axes = list(zip(self.windows, field, self.kernel, strict=True))
        try:
            sides = [int(w.output_size(n, k)) for w, n, k in axes]
            shapes = (
                (self.batch, self.groups * inputs, *field),
                (self.groups * outputs, inputs, *self.kernel),
                (self.batch, self.groups * outputs, *sides),
            )
            for shape in shapes:
                check_size(shape, FLOAT32)
        except VerifyException as error:
            place = f"path {name.upper()}, on the field {shape_text(field)}"
            raise OptionError(f"{place}: {error}") from None
        products = prod(window.products(size, taps) for window, size, taps in axes)
        return Path(name, *shapes, 2 * self.batch * self.groups * inputs * outputs * products)


def _divided(channels: int, alpha: Fraction) -> dict[str, int]:
    low = low_channels(alpha, channels)
    return {"l": low, "h": channels - low}
