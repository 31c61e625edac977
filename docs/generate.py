"""Writes dialects.md and passes.md from the docstrings in the code. `make docs` runs it."""

import dataclasses
import inspect
from collections.abc import Iterator
from pathlib import Path

from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef
from xdsl.passes import ModulePass
from xdsl.utils.hints import type_repr

from abele.compiler.pipeline import EVERY_PASS, IMPORT_ONNX, Training, pipeline
from abele.dialects.registry import OWN_DIALECTS
from abele.passes.training.add_optimizer import AddOptimizerPass
from abele.protocol.options import Options
from abele.tools.universe import UNIVERSE

NOTICE = "<!-- Generated from docstrings by `make docs`. Edit the code, not this file. -->"


def docstring(kind: type) -> str:
    """A class's own docstring. An inherited one would describe something else."""
    text = vars(kind).get("__doc__")
    # dataclass makes one up from the signature.
    if not text or text.startswith(f"{kind.__name__}("):
        raise SystemExit(f"{kind.__module__}.{kind.__name__} needs a docstring")
    return inspect.cleandoc(text)


def link(name: str) -> str:
    return f"[`{name}`](#{name.replace('.', '')})"


def part_name(name: str, definition: object) -> str:
    if isinstance(definition, OptionalDef):
        return f"`{name}` (optional)"
    return f"`{name}` (any number)" if isinstance(definition, VariadicDef) else f"`{name}`"


def op_section(op: type[IRDLOperation]) -> Iterator[str]:
    definition = op.get_irdl_definition()
    yield f"### `{op.name}`"
    yield docstring(op)
    parts = {
        "Operands": definition.operands,
        "Properties": definition.properties.items(),
        "Regions": definition.regions,
        "Results": definition.results,
    }
    lines = [
        f"- {title}: {', '.join(part_name(*part) for part in group)}"
        for title, group in parts.items()
        if group
    ]
    if definition.assembly_format:
        lines.append(f"- Syntax: ``` {definition.assembly_format} ```")
    yield "\n".join(lines)


def dialect_section(dialect: Dialect) -> Iterator[str]:
    ops = sorted(dialect.operations, key=lambda op: op.name)
    yield f"## `{dialect.name}`"
    yield ", ".join(link(op.name) for op in ops)
    for op in ops:
        yield from op_section(op)
    for attribute in sorted(dialect.attributes, key=lambda attribute: attribute.name):
        yield f"### `#{attribute.name}`"
        yield docstring(attribute)


def dialects_page() -> Iterator[str]:
    yield "# Dialects"
    yield (
        "abele's IR is made of these dialects, with `func` and `scf` for functions and control "
        "flow, and `arith` and `math` inside scalar bodies. Syntax is given in MLIR's declarative "
        "assembly format. `test/lit/dialects/` has examples."
    )
    for dialect in OWN_DIALECTS:
        yield from dialect_section(dialect)


def pass_section(kind: type[ModulePass]) -> Iterator[str]:
    yield f"## `{kind.name}`"
    yield docstring(kind)
    for option in dataclasses.fields(kind):
        is_required = option.default is dataclasses.MISSING
        default = "required" if is_required else f"default `{option.default!r}`"
        yield f"- Option `{option.name.replace('_', '-')}`: `{type_repr(option.type)}`, {default}"


def conditions() -> list[str]:
    """For each pass of the longest pipeline, when it applies."""
    step, everything = Training("loss", AddOptimizerPass()), Options(recompute=True)
    variants = {
        ", if the options or the budget call for it": pipeline(everything, training=step),
        **{
            f", unless `{switch}` is off": pipeline(
                dataclasses.replace(everything, **{switch: False}), training=step
            )
            for switch in ("fuse", "inplace", "check_ambiguity")
        },
        ", in training with `recompute`": pipeline(Options(), training=step),
        ", in training": pipeline(everything, training=step.evaluation),
        ", in training and evaluation": pipeline(everything),
    }
    names, notes = [item.name for item in EVERY_PASS], list[str]()
    for position, name in enumerate(names, 1):
        nth = names[:position].count(name)
        lacking = (note for note, v in variants.items() if sum(p.name == name for p in v) < nth)
        notes.append(next(lacking, ""))
    return notes


def passes_page() -> Iterator[str]:
    order = [IMPORT_ONNX, *(item.name for item in EVERY_PASS)]
    on_chip = [item.name for item in pipeline(Options(target="ipu-mk2"))]
    others = sorted(set(UNIVERSE.all_passes) - {*order, *on_chip})
    yield "# Passes"
    yield (
        "Any of these runs alone, as in `abele-opt model.mlir -p 'NAME{OPTION=VALUE}'`. A session "
        "applies them in this order; `compiler/pipeline.py` says why."
    )
    yield "\n".join(
        f"{number}. {link(name)}{note}"
        for number, (name, note) in enumerate(zip(order, ["", *conditions()], strict=True), 1)
    )
    yield (
        f"For an [IPU target](ipu.md), {link('tile-set-chip')} comes before lowering, and "
        f"{link('tile-map')} and {link('tile-estimate')} come last."
    )
    yield f"Outside that pipeline: {', '.join(map(link, others))}."
    for name in dict.fromkeys([*order, *on_chip, *others]):
        yield from pass_section(UNIVERSE.all_passes[name]())


def pages() -> dict[str, str]:
    blocks = {"dialects.md": dialects_page(), "passes.md": passes_page()}
    return {name: "\n\n".join([NOTICE, *page]) + "\n" for name, page in blocks.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
