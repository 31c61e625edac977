"""What the verifier cannot prove for open sizes reaches a session as `Undecided`."""

import pytest
from helpers.compiled import parse

from abele.dialects.registry import new_context
from abele.frontend.mlir.text import IrText, check_written, explaining
from abele.passes.verify import check_module
from abele.support.dims import Undecided, symbols_in
from abele.support.errors import ModelError

VIEW = """func.func @main(%x: memref<?xf32, #graph.dims<n[0:8]>>) {
  %v = tile.view %x : memref<?xf32, #graph.dims<n[0:8]>> -> memref<4xf32>
  return
}"""
ROWS = """func.func @main(%x: memref<2x?xf32, #graph.dims<n[0:8]>>, %y: memref<2x1xi64>) {
  tile.compute_set "largest" {
    tile.arg_reduce max vertex auto
      ins(%x : memref<2x?xf32, #graph.dims<n[0:8]>>) outs(%y : memref<2x1xi64>)
  }
  return
}"""


@pytest.mark.parametrize("text", [VIEW, ROWS])
def test_a_model_is_left_for_its_session_to_narrow(text):
    with pytest.raises(Undecided) as caught, explaining("the model"):
        check_module(parse(text))
    assert [x.name for x in symbols_in([caught.value.left, caught.value.right])] == ["n"]


def test_text_gets_an_error_at_the_op_with_the_question_as_its_cause():
    text = IrText("rows.mlir", ROWS.encode())
    with pytest.raises(ModelError, match=r"^rows\.mlir:3:5: ") as caught, text.explaining():
        check_written(text.parse(new_context()))
    assert isinstance(caught.value.__cause__, Undecided)
