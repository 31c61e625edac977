"""The text of `--list-passes`."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, Field, fields
from typing import Literal, get_args, get_origin

from xdsl.passes import ModulePass
from xdsl.universe import XDSL_UNIVERSE
from xdsl.utils.hints import type_repr

from ...compiler.pipeline import IMPORT_ONNX, STAGES
from ...lowering.to_tile import LowerToTilePass
from ..universe import UNIVERSE


def pass_lines(available: Mapping[str, Callable[[], type[ModulePass]]]) -> Iterator[str]:
    """abele's passes by stage, and then those of plugins. xDSL's own are left to `--help`."""
    groups = {"import: The model is graph IR.": [IMPORT_ONNX]}
    for stage in STAGES:
        names = groups[f"{stage.name}: {stage.postcondition}"] = []
        for kind in (item.kind for item in stage.items):
            parts = LowerToTilePass.stages if kind is LowerToTilePass else ()
            names += [each.name for each in (kind, *parts)]
    staged = {name for names in groups.values() for name in names}
    groups["outside the pipeline:"] = sorted(UNIVERSE.all_passes.keys() - staged)
    groups["plugins:"] = sorted({*available} - {*UNIVERSE.all_passes, *XDSL_UNIVERSE.all_passes})
    for title, names in groups.items():
        if names:
            yield title
            for name in dict.fromkeys(names):
                kind = available[name]()
                yield f"  {name:<30} {_summary(kind)}".rstrip()
                yield from (f"      {_option(option)}" for option in fields(kind) if option.init)
            yield ""


def _summary(kind: type[ModulePass]) -> str:
    """The first sentence of the pass's own docstring. A dataclass makes one up if it has none."""
    text = inspect.cleandoc(vars(kind).get("__doc__") or "")
    paragraph = "" if text.startswith(f"{kind.__name__}(") else text.partition("\n\n")[0]
    return re.split(r"(?<=\.) (?=[A-Z`])", " ".join(paragraph.split()))[0]


def _option(option: Field[object]) -> str:
    """An option with its type, and its default as a pipeline would spell it."""
    hint = option.type
    takes = "|".join(map(str, get_args(hint))) if get_origin(hint) is Literal else type_repr(hint)
    default = option.default if option.default_factory is MISSING else option.default_factory()
    match default:
        case bool():
            shown = f"default {str(default).lower()}"
        case str():
            shown = f'default "{default}"'
        case None | ():
            shown = "unset by default"
        case _:
            shown = "required" if default is MISSING else f"default {default}"
    return f"{option.name.replace('_', '-')}=<{takes.removesuffix('|None')}>  {shown}"
