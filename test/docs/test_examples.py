"""Every op and attribute has an example in the reference, which is valid and shows it."""

import re
from pathlib import Path

import pytest
from xdsl.parser import Parser
from xdsl.printer import Printer

from abele.dialects.registry import OWN_DIALECTS, new_context
from abele.passes.verify import check_module

PAGE = (Path(__file__).parents[2] / "docs/reference/dialects.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^### `(.*?)`\n(.*?)(?=^##)", PAGE, re.M | re.S))
OPS = [kind.name for dialect in OWN_DIALECTS for kind in dialect.operations]
ATTRIBUTES = [f"#{kind.name}" for dialect in OWN_DIALECTS for kind in dialect.attributes]


@pytest.mark.parametrize("name", OPS + ATTRIBUTES)
def test_the_example_verifies_and_shows_its_subject(name, capsys):
    (example,) = re.findall(r"^```mlir\n(.*?)```", SECTIONS[name], re.M | re.S)
    module = Parser(new_context(), example).parse_module()
    check_module(module)
    Printer(print_generic_format=True).print_op(module)
    assert re.search(name.replace(".", "[.<]") + r"\b", capsys.readouterr().out)
