"""What a pass leaves before the bind of a size that it uses goes behind that bind."""

from dataclasses import dataclass

from helpers.onnx_models import assert_same, imported, run_onnxruntime
from helpers.text_models import counting_model, with_positives

from abele.dialects import graph
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.registry import new_context
from abele.passes.base import Pass
from abele.passes.verify import check_module


@dataclass(frozen=True)
class Hoist(Pass):
    """Moves each op up to its last operand, as if operands were all that it depends on."""

    name = "hoist"

    def rewrite(self, module):
        for op in [op for op in module.walk() if isinstance(op, graph.TensorOp)]:
            block = op.parent
            last = max((x.owner for x in op.operands), key=block.get_operation_index, default=None)
            op.detach()
            block.insert_op_after(op, last or block.first_op)


def test_a_pass_may_go_by_operands_alone():
    model = counting_model("r = Range(0, k, 1); n = Size(r); f = NonZero(r); y = Mul(f, n)")
    module, read = imported(model)
    Hoist().apply(new_context(), module)
    check_module(module)
    inputs = with_positives(4)
    assert_same(Interpreter(module, read.bound).run(inputs), run_onnxruntime(model, inputs))
