"""The reading of a pass's options from a pipeline's text."""

from contextlib import suppress
from typing import get_args, get_type_hints

from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import ArgSpec, ParameterType


def with_floats(kind: type[ModulePass], spec: ArgSpec) -> ArgSpec:
    """The spec with a float for each float option. xDSL reads `1` as an int, `1e-3` as a word."""
    if not spec.parameters:
        return spec
    hints, parameters = get_type_hints(kind), dict(spec.parameters)
    for name, values in spec.parameters.items():
        taken = _leaves(hints.get(name.replace("-", "_")))
        if float in taken:
            parameters[name] = tuple(x if type(x) in taken else _as_float(x) for x in values)
    return ArgSpec(spec.name, parameters)


def _leaves(hint: object) -> list[object]:
    return [leaf for part in get_args(hint) for leaf in _leaves(part)] or [hint]


def _as_float(value: ParameterType) -> ParameterType:
    with suppress(ValueError, OverflowError):
        if not isinstance(value, bool) and str(value).lower() != "nan":
            return float(value)
    return value
