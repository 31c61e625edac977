"""Sizes from data, imported once, against onnxruntime at counts from 0 to the capacity."""

import re
from pathlib import Path

import pytest
from helpers.onnx_models import assert_same, imported, run_onnxruntime
from helpers.text_models import counting_model, with_positives

from abele.dialects.interpreter import Interpreter
from abele.passes.verify import check_module


def cases():
    text = re.sub(r"#.*", "", Path(__file__).with_name("sizes_from_data.txt").read_text())
    return [" ".join(case.split()) for case in re.split(r"\n(?! )", text) if case.strip()]


@pytest.mark.parametrize("case", cases())
def test_one_import_serves_every_count(case):
    module, read = imported(model := counting_model(case))
    check_module(module)
    users = (use.operation for op in module.walk() for x in op.results for use in x.uses)
    assert all(map(module.is_ancestor, users))
    for count in (0, 1, 3, 6):
        inputs = with_positives(count)
        assert_same(Interpreter(module, read.bound).run(inputs), run_onnxruntime(model, inputs))
