"""Sizes from data, imported once, against onnxruntime at counts from 0 to the capacity."""

import pytest
from helpers.onnx_models import assert_same, imported, run_onnxruntime
from helpers.text_models import cases_in, counting_model, with_positives

from abele.dialects.reference.interpreter import Interpreter
from abele.passes.verify import check_module


@pytest.mark.parametrize("case", cases_in("sizes_from_data.txt"))
def test_one_import_serves_every_count(case):
    module, read = imported(model := counting_model(case))
    check_module(module)
    users = (use.operation for op in module.walk() for x in op.results for use in x.uses)
    assert all(map(module.is_ancestor, users))
    for count in (0, 1, 3, 6):
        inputs = with_positives(count)
        assert_same(Interpreter(module, read.bound).run(inputs), run_onnxruntime(model, inputs))
