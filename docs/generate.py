"""Writes dialects.md and passes.md from the docstrings in the code. `make docs` runs it."""

import dataclasses
import inspect
from collections.abc import Iterator
from pathlib import Path

from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef
from xdsl.passes import ModulePass
from xdsl.utils.hints import type_repr

from abele.compiler.pipeline import IMPORT_ONNX, ITEMS, STAGES
from abele.dialects.registry import OWN_DIALECTS
from abele.lowering.to_tile import LowerToTilePass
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


def passes_page() -> Iterator[str]:
    lowering = [kind.name for kind in LowerToTilePass.stages]
    order = [IMPORT_ONNX]
    for item in ITEMS:
        order += [item.kind.name, *(lowering if item.kind is LowerToTilePass else ())]
    others = sorted(set(UNIVERSE.all_passes) - set(order))
    yield "# Passes"
    yield (
        "Any of these runs alone, as in `abele-opt model.mlir -p 'NAME{OPTION=VALUE}'`. A session "
        f"applies {link(IMPORT_ONNX)} to an ONNX model, and then the stages below in their order; "
        "`compiler/pipeline.py` has the reason for each position. Conditions name fields of "
        "`Options`, and a plan is what the planner chooses when a program exceeds its budget."
    )
    for stage in STAGES:
        yield f"**Stage `{stage.name}`.** Afterwards: {stage.postcondition}"
        rows = (f"| {link(item.kind.name)} | {item.condition.text} |" for item in stage.items)
        yield "\n".join(["| Pass | Runs |", "|---|---|", *rows])
    yield f"{link(LowerToTilePass.name)} stands for {', '.join(map(link, lowering))}."
    yield f"Outside the pipeline: {', '.join(map(link, others))}."
    for name in dict.fromkeys([*order, *others]):
        yield from pass_section(UNIVERSE.all_passes[name]())


def pages() -> dict[str, str]:
    blocks = {"reference/dialects.md": dialects_page(), "reference/passes.md": passes_page()}
    return {name: "\n\n".join([NOTICE, *page]) + "\n" for name, page in blocks.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / name).write_text(text, encoding="utf-8")
