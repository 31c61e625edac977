"""Checks the flags of `abele-octconv` against each other, and makes them a layer and a device."""

import json
from argparse import Namespace
from contextlib import suppress
from fractions import Fraction
from math import isfinite
from typing import Any, cast

import ml_dtypes
from numpy.typing import DTypeLike

from ...dialects.graph import Window
from ...passes.tile.ipu.mapping import MapToTilesPass, SetChipPass
from ...passes.tile.ipu.multi_conv import PlanMultiConvPass
from ...support.chips import HOST
from ...support.dtypes import FLOAT16, FLOAT32, StaticShape
from ...support.errors import OptionError
from ...support.messages import reason, suggestion
from ..terminal import say
from .flags import DEVICES, HARDWARE, PROGRAM, TWO_ENDED
from .layer import FORWARD, PASSES, UPDATE, Layer
from .program import Device
from .reference import Tolerance

_MOST_AXES = 8
_STORED_AS = {"float": FLOAT32, "half": FLOAT16, "quarter": FLOAT16}


def _given(flags: Namespace, flag: str) -> Any:
    return getattr(flags, flag.replace("-", "_"))


def _alone_or_pair(
    flags: Namespace, flag: str, pair: tuple[str, str], default: object
) -> list[Any]:
    """The values of the two flags in `pair`, which `flag` sets both at once."""
    both, values = _given(flags, flag), [_given(flags, name) for name in pair]
    for name, value in zip(pair, values, strict=True):
        if both is not None and value is not None:
            raise OptionError(f"--{flag} as well as --{name} is set; give only one of them")
    return [next(x for x in (both, value, default) if x is not None) for value in values]


def _type_names(flags: Namespace) -> list[str]:
    names = _alone_or_pair(flags, "data-type", ("input-type", "output-type"), "half")
    if (flags.input_type is None) != (flags.output_type is None):
        raise OptionError("give both --input-type and --output-type, or else --data-type")
    if "quarter" in names and names != ["quarter", "half"]:
        raise OptionError("quarter needs --input-type=quarter and --output-type=half")
    return names


def precision_of(flags: Namespace) -> DTypeLike:
    """The type to which the test data are rounded."""
    name, _ = _type_names(flags)
    return ml_dtypes.float8_e4m3fnuz if name == "quarter" else _STORED_AS[name]


def layer_of(flags: Namespace) -> Layer:
    field: StaticShape = (flags.field,) if isinstance(flags.field, int) else flags.field
    if len(field) > _MOST_AXES:
        raise OptionError(f"--field takes at most {_MOST_AXES} axes, got {len(field)}")

    def each_axis(flag: str, given: int | StaticShape | None = None) -> StaticShape:
        sizes: int | StaticShape = _given(flags, flag) if given is None else given
        if not isinstance(sizes, int) and len(sizes) != len(field):
            raise OptionError(f"--{flag} has {len(sizes)} axes, and --field has {len(field)}")
        return (sizes,) * len(field) if isinstance(sizes, int) else sizes

    settings: dict[str, Any] = {
        "stride": each_axis("stride"),
        "dilation": each_axis("in-dilation"),
        "kernel_dilation": each_axis("kernel-dilation"),
        "flip": [*map(bool, each_axis("flip-input"))],
        "kernel_flip": [*map(bool, each_axis("flip-kernel"))],
    }
    for flag, (setting, _) in TWO_ENDED.items():
        pair = f"{flag}-lower", f"{flag}-upper"
        names = pair if _given(flags, flag) is None else (flag, flag)
        ends = map(each_axis, names, _alone_or_pair(flags, flag, pair, 0))
        settings[setting] = [*zip(*ends, strict=True)]
    alpha_in, alpha_out = _alone_or_pair(flags, "alpha", ("alpha-in", "alpha-out"), Fraction(1))
    input_type, output_type = (_STORED_AS[name] for name in _type_names(flags))
    return Layer(
        field,
        each_axis("kernel-size"),
        tuple(Window(**{k: axes[n] for k, axes in settings.items()}) for n in range(len(field))),
        flags.input_channels,
        flags.output_channels,
        alpha_in,
        alpha_out,
        flags.batch_size,
        flags.conv_groups,
        input_type,
        output_type,
    )


def phases_of(flags: Namespace) -> tuple[str, ...]:
    phases = PASSES if flags.single_phase == "all" else (flags.single_phase,)
    if flags.inference_only:
        if FORWARD not in phases:
            raise OptionError(
                f"--inference-only drops the pass that --single-phase={flags.single_phase} asks "
                "for; give only one of them"
            )
        return (FORWARD,)
    if UPDATE in phases and len(set(_type_names(flags))) > 1:
        raise OptionError(
            "the weight update needs equal input and output types; add --inference-only, or "
            "--single-phase=fwd or bwd"
        )
    return phases


def tolerance_of(flags: Namespace, layer: Layer) -> Tolerance:
    relative, absolute = (0.01, 1e-6) if layer.output_type == FLOAT32 else (0.1, 1e-5)
    return Tolerance(
        relative if flags.tolerance is None else flags.tolerance,
        absolute if flags.absolute_tolerance is None else flags.absolute_tolerance,
    )


def device_of(flags: Namespace) -> Device | None:
    """The IPU that the flags ask for, or None for the host."""
    name, multi_conv = flags.device_type, _multi_conv(flags.options)
    if name == HARDWARE:
        raise OptionError(
            "--device-type=Hw needs IPU hardware, which abele does not drive; use IpuModel2 for "
            "estimates, or Cpu"
        )
    is_model, workers = name.startswith("IpuModel"), flags.workers_per_tile
    if is_model and flags.ipus > 1 and flags.ipus % 2:
        raise OptionError(f"{name} needs 1 IPU or an even number, got --ipus={flags.ipus}")
    if workers is not None and not is_model:
        say(PROGRAM, "note", f"--workers-per-tile is for the models, and {name} ignores it")
    if DEVICES[name] == HOST:
        return None
    workers = workers if is_model else None
    chip = SetChipPass(DEVICES[name], flags.tiles_per_ipu, workers, flags.ipus)
    mapping = MapToTilesPass(flags.remap_output_tensor, flags.pool_optimize_for_speed)
    return Device(chip, multi_conv, mapping)


def _multi_conv(text: str | None) -> PlanMultiConvPass:
    try:
        parsed: object = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise OptionError(f"--options is not JSON ({reason(error)}); quote it in a shell") from None
    if not isinstance(parsed, dict):
        raise OptionError(f'--options must be an object, as {{"planType":"serial"}}, got {text}')
    default = PlanMultiConvPass()
    options: dict[str, object] = {
        "planType": default.plan_type,
        "perConvReservedTiles": default.reserved_tiles,
        "cycleBackOff": default.back_off,
    }
    for key, value in cast("dict[str, object]", parsed).items():
        if key not in options:
            raise OptionError(f"--options has no key {key!r}; {suggestion(key, options)}")
        options[key] = value
    if (kind := options["planType"]) not in ("parallel", "serial"):
        raise OptionError(f'--options: planType must be "parallel" or "serial", got {kind!r}')
    reserved, back_off = (_amount(k, options[k]) for k in ("perConvReservedTiles", "cycleBackOff"))
    if not reserved.is_integer():
        raise OptionError(f"--options: perConvReservedTiles must be whole, got {reserved}")
    plan_type = "serial" if kind == "serial" else "parallel"
    return PlanMultiConvPass((), plan_type, int(reserved), back_off)


def _amount(key: str, value: object) -> float:
    """Parses a number in `--options`. Poplar takes every option as text, so it may be in quotes."""
    with suppress(ValueError):
        if isfinite(number := float(str(value))) and number >= 0:
            return number
    raise OptionError(f"--options: {key} must be a number from 0, got {value!r}")
