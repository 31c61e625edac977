"""Equal steps are verified once, and one that differs in any way is verified again."""

import pytest
from xdsl.dialects import arith, func
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException

from abele.dialects import tile
from abele.dialects.dims import one_size
from abele.dialects.registry import new_context
from abele.passes.verify.ops import verify_ops

STEPS = """func.func @f(%a: memref<8xf32>, %b: memref<4xf32>) {
  %v = tile.view %a offset 4 : memref<8xf32> -> memref<4xf32>
  tile.compute_set "first" {
    tile.map vertex [4] ins(%v : memref<4xf32>) outs(%b : memref<4xf32>) body {
    ^bb0(%x: f32):
      %y = arith.addf %x, %x : f32
      %z = arith.addf %y, %x : f32
      graph.yield %z : f32
    }
  }
  func.return
}"""


def move_the_view(view, _codelet):
    view.offset = one_size(5)


def write_elsewhere(view, codelet):
    codelet.operands[1] = view.source


def use_too_early(_view, codelet):
    first, second = (op for op in codelet.walk() if isinstance(op, arith.AddfOp))
    first.operands[0] = second.result


@pytest.mark.parametrize("fault", [move_the_view, write_elsewhere, use_too_early])
def test_a_fault_in_a_repeated_step_is_found(fault):
    module = Parser(new_context(), STEPS).parse_module()
    (function,), values = (op for op in module.ops if isinstance(op, func.FuncOp)), {}
    *steps, end = function.body.ops
    view, compute_set = (step.clone(values) for step in steps)
    function.body.block.insert_ops_before([view, compute_set], end)
    compute_set.label = tile.ComputeSetOp("second", []).label
    verify_ops(module, verified := set())
    assert len(verified) == 2
    fault(view, *compute_set.codelets)
    with pytest.raises(DiagnosticException):
        verify_ops(module, set())
