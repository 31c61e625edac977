"""The command line of `abele-octconv`, in the spellings of PopLibs' `oct_conv_layer`."""

import argparse
import re
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from math import isfinite
from pathlib import Path

from ..arguments import Parser

PROGRAM = "abele-octconv"

DEVICES = {
    "Cpu": "host",
    **dict.fromkeys(("IpuModel1", "Sim1"), "ipu-mk1"),
    **dict.fromkeys(("IpuModel2", "IpuModel21", "Sim2", "Sim21"), "ipu-mk2"),
}
HARDWARE = "Hw"

TWO_ENDED = {
    "truncation": ("truncate", "input elements to drop"),
    "padding": ("pad", "zeros to add to the input"),
    "kernel-truncation": ("kernel_truncate", "kernel elements to drop"),
    "kernel-padding": ("kernel_pad", "zeros to add to the kernel"),
    "output-truncation": ("output_truncate", "output elements to drop, before the stride,"),
    "output-padding": ("output_pad", "zeros to add to the output, after the stride,"),
}
"""The flags with a `-lower` and an `-upper` form, each with its field of `Window` and its help."""

_MOST = (1 << 31) - 1
_BOOLS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}

_DESCRIPTION = (
    "Compiles one octave convolution layer, runs its forward, backward and weight update passes, "
    "and validates them against a float64 model."
)
_EPILOG = (
    "A SHAPE is {a,b,...}, or one number for all axes; quote the braces in a shell. A BOOL is 1 or "
    "0. Exit codes: 0 done, 1 validation failed, 2 bad flags, 77 out of tile memory."
)


class _Once(argparse.Action):
    """An action that stores a flag's value, and refuses a second one.

    A shell turns `--field={4,6}` into two flags, and the second must not silently win.
    """

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        given: set[str] = vars(namespace).setdefault("given", set[str]())
        if self.dest in given:
            raise argparse.ArgumentError(self, "it is given twice; in a shell, quote any braces")
        given.add(self.dest)
        setattr(namespace, self.dest, values)


def _whole(least: int, most: int = _MOST) -> Callable[[str], int]:
    """A parser of whole numbers from `least` to `most`."""

    def parse(text: str) -> int:
        if not re.fullmatch(r"\s*[0-9]{1,10}\s*", text) or not least <= int(text) <= most:
            wanted = f"a whole number from {least} to {most}"
            raise argparse.ArgumentTypeError(f"expected {wanted}, got {text!r}")
        return int(text)

    return parse


def _shape(element: Callable[[str], int]) -> Callable[[str], int | tuple[int, ...]]:
    """A parser of one element, or of a list of them in braces."""

    def parse(text: str) -> int | tuple[int, ...]:
        if text.startswith("{") and text.endswith("}"):
            return tuple(map(element, text[1:-1].split(",")))
        if "," in text:
            raise argparse.ArgumentTypeError(f"write a list in braces, as {{2,3}}, got {text!r}")
        return element(text)

    return parse


def _bool(text: str) -> bool:
    if text.lower() not in _BOOLS:
        raise argparse.ArgumentTypeError(f"expected 1 or 0, got {text!r}")
    return _BOOLS[text.lower()]


def _alpha(text: str) -> Fraction:
    """Parses a fraction from 0 to 1 exactly. A long exponent is refused, as slow to expand."""
    if re.fullmatch(r"[0-9]{0,40}\.?[0-9]{0,40}([eE][-+]?[0-9]{1,3})?", text):
        alpha = Fraction(text)
        if alpha <= 1:
            return alpha
    raise argparse.ArgumentTypeError(f"alpha must be a number from 0 to 1, got {text!r}")


def _tolerance(text: str) -> float:
    if not isfinite(number := float(text)) or number < 0:
        raise argparse.ArgumentTypeError(f"expected a finite number from 0, got {text!r}")
    return number


# argparse calls a value that raises ValueError "an invalid <name of the function> value".
_alpha.__name__, _tolerance.__name__ = "alpha", "tolerance"


def _add_layer(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the layer").add_argument
    count = partial(add, type=_whole(1), metavar="N")
    count("--input-channels", required=True, help="for each group, low plus high")
    count("--output-channels", required=True, help="for each group, low plus high")
    sizes = partial(add, type=_shape(_whole(1)), metavar="SHAPE")
    sizes("--field", required=True, help="of the high input; even, if any channel is low")
    sizes("--kernel-size", default=1, help="default: 1")
    count("--batch-size", default=1, help="default: 1")
    count("--conv-groups", default=1, help="the number of groups (default: 1)")
    alpha = partial(add, type=_alpha, metavar="X")
    alpha("--alpha", help="the share of both input and output channels that is low (default: 1)")
    alpha("--alpha-in", help="the share of the input channels that is low")
    alpha("--alpha-out", help="the share of the output channels that is low")
    type = partial(add, choices=("half", "float", "quarter"))
    type("--data-type", help="of all tensors (default: half)")
    type("--input-type", help="of the inputs, the weights and the deltas")
    type("--output-type", help="of the results of the forward and backward passes")


def _add_transforms(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "the transforms",
        "The input and the kernel are truncated, dilated, padded and flipped, in that order. The "
        "output is truncated, strided and padded. By default none of this is done.",
    ).add_argument
    step = partial(add, type=_shape(_whole(1)), default=1, metavar="SHAPE")
    step("--stride", help="keep every n-th output element")
    step("--in-dilation", help="put n - 1 zeros between input elements")
    step("--kernel-dilation", help="put n - 1 zeros between kernel elements")
    for flag, (_, meaning) in TWO_ENDED.items():
        for suffix, end in (("", "both ends"), ("-lower", "the start"), ("-upper", "the end")):
            text = f"{meaning} at {end} of each axis"
            add(f"--{flag}{suffix}", type=_shape(_whole(0)), metavar="SHAPE", help=text)
    flip = partial(add, type=_shape(lambda text: _bool(text.strip())), default=0, metavar="SHAPE")
    flip("--flip-input", help="1 for each axis of the input to reverse")
    flip("--flip-kernel", help="1 for each axis of the kernel to reverse")


def _add_device(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the device").add_argument
    add(
        "--device-type",
        choices=(*DEVICES, HARDWARE),
        default="IpuModel2",
        help="Cpu is the host; the others map onto ipu-mk1 or ipu-mk2, and the host runs them; Hw "
        "is refused (default: IpuModel2)",
    )
    count = partial(add, type=_whole(1), metavar="N")
    count("--ipus", default=1, help="for a model, 1 or an even number (default: 1)")
    count("--tiles-per-ipu", help="default: all that the chip has")
    count("--workers-per-tile", help="for a model (default: 6)")
    add(
        "--options",
        metavar="JSON",
        help='for the multi-convolution: planType ("parallel" or "serial"), perConvReservedTiles '
        "(50) and cycleBackOff (0.1)",
    )
    _add_bool(add, "--remap-output-tensor", "spread a path's result from its tiles over all tiles")
    _add_bool(add, "--pool-optimize-for-speed", "pool for speed rather than for memory")


def _add_bool(add: Callable[..., object], flag: str, text: str) -> None:
    add(flag, type=_bool, nargs="?", const=True, default=False, metavar="BOOL", help=text)


def _add_actions(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to do").add_argument
    add("--single-phase", choices=("all", "fwd", "bwd", "wu"), default="all", help="default: all")
    switch = partial(add, action="store_true")
    switch("--inference-only", help="the forward pass alone")
    switch("--plan-only", help="plan, print the plans, and stop")
    switch("--compile-only", help="stop before running")
    switch("--ignore-data", help="run on zeros, and validate nothing")
    tolerance = partial(add, type=_tolerance, metavar="X")
    tolerance("--tolerance", help="relative (default: 0.01 for float results, else 0.1)")
    tolerance("--absolute-tolerance", help="default: 1e-6 for float results, else 1e-5")

    add = parser.add_argument_group("what to report").add_argument
    _add_bool(add, "--report-plan", "print each path's shapes, plans and FLOPs")
    add("--profile", action="store_true", help="print the profile summary")
    _add_bool(add, "--report-var-storage", "add to the profile summary where each variable lies")
    add("--profile-dir", type=Path, metavar="DIR", help="write profile.txt and profile.json there")
    _add_bool(add, "--print", "print the values of all tensors")
    add("--dump", type=Path, metavar="FILE.npz", help="write all tensors there, as float64")


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(PROGRAM, description=_DESCRIPTION, epilog=_EPILOG, allow_abbrev=False)
    parser.register("action", None, _Once)
    for add in (_add_layer, _add_transforms, _add_device, _add_actions):
        add(parser)
    return parser
