"""Writes the reference of the dialects and the passes from their docstrings, for `make docs`."""

import ast
import dataclasses
import inspect
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from string import Template
from textwrap import dedent, indent
from typing import Literal, get_args, get_origin

from xdsl.ir import Attribute, Dialect, Operation
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef
from xdsl.parser import Parser
from xdsl.passes import ModulePass
from xdsl.traits import SymbolOpInterface
from xdsl.utils.hints import type_repr

from abele.compiler.pipeline import IMPORT_ONNX, ITEMS, STAGES
from abele.dialects.graph import marks
from abele.dialects.graph.ops.elementwise import BinaryOp, ElementwiseOp, UnaryOp
from abele.dialects.registry import OWN_DIALECTS, new_context
from abele.dialects.tile.compute import CodeletOp
from abele.lowering.to_tile import LowerToTilePass
from abele.passes.base import Pass
from abele.support.dtypes import FLOAT32
from abele.tools.universe import UNIVERSE

NOTICE = "<!-- Generated from docstrings by `make docs`. Edit the code, not this file. -->"
EXAMPLE = "\nExample:\n"
CONTEXT = new_context()


def docstring(kind: type) -> str:
    """A class's own docstring. An inherited one would describe something else."""
    text = vars(kind).get("__doc__")
    # dataclass makes one up from the signature.
    if not text or text.startswith(f"{kind.__name__}("):
        raise SystemExit(f"{kind.__module__}.{kind.__name__} needs a docstring")
    return inspect.cleandoc(text).partition(EXAMPLE)[0].rstrip()


def example(kind: type[Operation | Attribute]) -> str:
    """The module that a class's `Example:` stands for. An elementwise op may use its family's."""
    families = [family for family in (UnaryOp, BinaryOp) if issubclass(kind, family)]
    for source in (kind, *families):
        if text := inspect.cleandoc(source.__doc__ or "").partition(EXAMPLE)[2]:
            takes_floats = not issubclass(kind, ElementwiseOp) or kind.DOMAIN.holds(FLOAT32)
            words = {"name": kind.name, "element": "f32" if takes_floats else "i32"}
            return in_context(Template(dedent(text)).safe_substitute(words))
    raise SystemExit(f"the docstring of {kind.name} needs an example")


def in_context(text: str) -> str:
    """Puts ops in a function whose arguments are their undefined values, and codelets in a set."""
    parser = Parser(CONTEXT, text)
    symbols: list[str] = []
    body: list[str] = []
    while (start := parser.pos) < len(text):
        op = parser.parse_operation()
        written = text[start : parser.pos].rstrip()
        if isinstance(op, CodeletOp):
            written = f'tile.compute_set "step" {{\n{indent(written, "  ")}\n}}'
        (symbols if op.has_trait(SymbolOpInterface) else body).append(written)
    if body:
        undefined = parser.forward_ssa_references.items()
        arguments = ", ".join(f"%{name}: {values[0].type}" for name, values in undefined)
        lines = indent("\n".join([*body, "return"]), "  ")
        symbols.append(f"func.func @main({arguments}) {{\n{lines}\n}}")
    return "\n".join(symbols)


def link(name: str) -> str:
    return f"[`{name}`](#{name.replace('.', '')})"


def links(names: Iterable[str]) -> str:
    return ", ".join(map(link, names))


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
    yield f"```mlir\n{example(op)}\n```"


def dialect_section(dialect: Dialect) -> Iterator[str]:
    ops = sorted(dialect.operations, key=lambda op: op.name)
    yield f"## `{dialect.name}`"
    yield links(op.name for op in ops)
    for op in ops:
        yield from op_section(op)
    for attribute in sorted(dialect.attributes, key=lambda attribute: attribute.name):
        yield f"### `#{attribute.name}`"
        yield docstring(attribute)
        yield f"```mlir\n{example(attribute)}\n```"


def marks_section() -> Iterator[str]:
    """The marks, whose docstrings are read from the source because constants do not keep theirs."""
    yield "## Marks"
    yield inspect.getdoc(marks) or ""
    for statement, following in pairwise(ast.parse(inspect.getsource(marks)).body):
        match statement, following:
            case ast.Assign(value=ast.Constant(name)), ast.Expr(ast.Constant(str(text))):
                yield f"### `{name}`"
                yield inspect.cleandoc(text)
            case ast.Assign(), _:
                raise SystemExit(f"the mark {ast.unparse(statement)} needs a docstring")
            case _:
                pass


def dialects_page() -> Iterator[str]:
    yield "# Dialects"
    yield (
        f"abele's IR is made of the dialects {links(dialect.name for dialect in OWN_DIALECTS)}. "
        "It uses `func` and `scf` for functions and control flow, and `arith` and `math` inside "
        "scalar bodies. Ops may also carry [marks](#marks). Syntax is given in MLIR's declarative "
        "assembly format, where `custom<...>` after a colon is the op's types: as in the example, "
        "or as a functional type, `(a, b) -> c`. Each example is a module that `abele-opt` takes. "
        "[Writing IR by hand](../guide/writing-ir.md) is the place to start."
    )
    for dialect in OWN_DIALECTS:
        yield from dialect_section(dialect)
    yield from marks_section()


def option_row(option: dataclasses.Field[object]) -> str:
    is_choice = get_origin(option.type) is Literal
    values = get_args(option.type) if is_choice else type_repr(option.type).split("|")
    default = "required" if option.default is dataclasses.MISSING else f"`{option.default!r}`"
    name = option.name.replace("_", "-")
    return f"| `{name}` | {' or '.join(f'`{value}`' for value in values)} | {default} |"


def pass_section(kind: type[ModulePass]) -> Iterator[str]:
    yield f"### `{kind.name}`"
    yield docstring(kind)
    if issubclass(kind, Pass) and kind.needs:
        otherwise = "an error" if kind.is_essential else "a warning"
        needed = "; ".join(need.text for need in kind.needs)
        yield f"**Needs** {needed}. It gives {otherwise} otherwise."
    if options := dataclasses.fields(kind):
        yield "\n".join(
            ["| Option | Takes | Default |", "|---|---|---|", *map(option_row, options)]
        )


def passes_page() -> Iterator[str]:
    lowering = [kind.name for kind in LowerToTilePass.stages]
    order = [IMPORT_ONNX]
    for item in ITEMS:
        order += [item.kind.name, *(lowering if item.kind is LowerToTilePass else ())]
    others = sorted(set(UNIVERSE.all_passes) - set(order))
    yield "# Passes"
    yield (
        "Any pass runs alone, as in `abele-opt model.mlir -p 'NAME{OPTION=VALUE}'`. "
        "`abele plan --print-pipeline` prints those that a given command would apply. "
        "[How passes say what they lack](../internals/architecture.md#what-a-pass-needs)."
    )
    yield "## The pipeline"
    yield (
        f"A session applies {link(IMPORT_ONNX)} to an ONNX model, and then these stages in their "
        "order. Conditions name fields of [`Options`](python.md#options), and a plan is what the "
        "planner chooses when a program exceeds its [budget](../guide/memory.md). "
        "[`compiler/pipeline.py`](../../compiler/pipeline.py) has the reason for each position."
    )
    for number, stage in enumerate(STAGES, 1):
        yield f"### {number}. {stage.name.capitalize()}"
        rows = (f"| {link(item.kind.name)} | {item.condition.text} |" for item in stage.items)
        yield "\n".join(["| Pass | Runs |", "|---|---|", *rows])
        yield f"**Afterwards:** {stage.postcondition}"
    yield f"{link(LowerToTilePass.name)} stands for these, in turn: {links(lowering)}."
    yield "## Each pass"
    yield f"The passes are in the pipeline's order. The last ones are outside it: {links(others)}."
    for name in dict.fromkeys([*order, *others]):
        yield from pass_section(UNIVERSE.all_passes[name]())


def pages() -> dict[str, str]:
    blocks = {"reference/dialects.md": dialects_page(), "reference/passes.md": passes_page()}
    return {name: "\n\n".join([NOTICE, *page]) + "\n" for name, page in blocks.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / name).write_text(text, encoding="utf-8")
