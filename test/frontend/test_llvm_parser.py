"""Generic IR goes through LLVM's own parser and printer, and comes back as the same IR."""

import re
import shutil
import subprocess
import sys
from io import StringIO
from pathlib import Path

import pytest
from xdsl.printer import Printer

from abele.dialects.graph import Graph
from abele.dialects.graph.ops.elementwise import BinaryOp, UnaryOp
from abele.dialects.registry import new_context
from abele.dialects.types import ELEMENT_TYPES
from abele.frontend.mlir.text import IrText
from abele.support.dtypes import DTYPES

pytestmark = pytest.mark.mlir

ROOT = Path(__file__).parents[2]
SPLIT = "// -----\n"
STEP = ROOT / "test/lit/compiler/training_step.mlir"
DEFINITIONS = dict(re.findall(r"DEFINE: (%\{\w+\}) = (.*)", STEP.read_text()))
LEVELS = {
    "graph": ("%{pure}", "graph.conv"),
    "training step": ("%{normalize},%{differentiate}", "backward"),
    "exchange": ("%{graph}", "exchange.multi"),
    "tile": ("%{graph},lower-to-tile", "tile.start_load"),
    "allocated": ("%{graph},lower-to-tile,tile-allocate", "<{at ="),
    "mapped": (
        "%{graph},tile-set-chip{ipus=2 io_tiles=32},lower-to-tile,tile-allocate,tile-map",
        "#tile.mapping",
    ),
}


def through_llvm(text, *flags):
    path = shutil.which("iree-opt", path=Path(sys.executable).parent) or "iree-opt"
    command = [
        path,
        "--allow-unregistered-dialect",
        "--mlir-print-debuginfo",
        "--split-input-file",
        *flags,
    ]
    outcome = subprocess.run(command, input=text, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr[:2000]
    return outcome.stdout


def normalized(text):
    """The IR with its locations, less what LLVM changes: names, and the order of attributes."""
    module = IrText("text", text.encode()).parse(new_context())
    for op in module.walk():
        op.attributes = dict(sorted(op.attributes.items()))
        op.properties = dict(sorted(op.properties.items()))
        blocks = [block for region in op.regions for block in region.blocks]
        for value in (*op.results, *(argument for block in blocks for argument in block.args)):
            value.name_hint = None
    Printer(result := StringIO(), print_generic_format=True, print_debuginfo=True).print_op(module)
    return result.getvalue().splitlines()


@pytest.fixture
def round_trip(abele_opt, tmp_path):
    def check(*arguments):
        back = tmp_path / "back.mlir"
        text = (
            abele_opt(*arguments, "--split-input-file", "--print-op-generic", "--print-debuginfo")
            .check()
            .out
        )
        for flags in ([], ["--mlir-print-op-generic"]):
            back.write_text(through_llvm(text, *flags))
            abele_opt(back, "--split-input-file").check()
            for theirs, ours in zip(back.read_text().split(SPLIT), text.split(SPLIT), strict=True):
                assert normalized(theirs) == normalized(ours)
        return text

    return check


@pytest.mark.parametrize("level", LEVELS)
def test_each_level_of_a_training_step(level, round_trip):
    passes, sign = LEVELS[level]
    while "%{" in passes:
        passes = re.sub(r"%\{\w+\}", lambda match: DEFINITIONS[match[0]], passes)
    assert sign in round_trip(STEP, "-p", passes)


def test_an_imported_model_with_the_names_of_its_nodes(round_trip):
    passes = 'import-onnx{shapes="image:2x1x8x8"}'
    assert 'loc("' in round_trip(ROOT / "examples/digits/model.onnx", "-p", passes)


def test_every_example_in_the_docs(round_trip, tmp_path):
    pages = [ROOT / "docs/reference/dialects.md", ROOT / "docs/guide/writing-ir.md"]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    examples = re.findall(r"^```mlir\n(.*?)```", text, re.M | re.S)
    assert examples
    (path := tmp_path / "examples.mlir").write_text(SPLIT.join(examples))
    round_trip(path)


def test_the_scalar_body_of_every_elementwise_op(round_trip, tmp_path):
    lines = []
    for word, dtype in DTYPES.items():
        type = f"tensor<2x{ELEMENT_TYPES[dtype]}>"
        lines.append(f'%{word} = exchange.host_load "{word}" : {type}')
        ops = [
            (f"{kind.name} {', '.join([f'%{word}'] * count)} : ", type)
            for kind in Graph.operations
            for count, family in enumerate((UnaryOp, BinaryOp), 1)
            if issubclass(kind, family) and kind.DOMAIN.holds(dtype)
        ]
        ops.append((f"graph.compare lt %{word}, %{word} : {type}, {type} -> ", "tensor<2xi1>"))
        ops += [
            (f"graph.cast %{word} : {type} -> ", f"tensor<2x{element}>")
            for element in ELEMENT_TYPES.values()
        ]
        for op, result in ops:
            name = f"y{len(lines)}"
            lines += [
                f"%{name} = {op}{result}",
                f'exchange.host_store "{name}", %{name} : {result}',
            ]
    path = tmp_path / "all.mlir"
    path.write_text("\n".join(["func.func @main() {", *lines, "return }"]))
    assert "arith.trunci" in round_trip(path, "-p", "graph-fuse-elementwise")
