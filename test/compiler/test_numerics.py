"""`--check-numerics` blames a pass that breaks the state, though the outputs stay right."""

import pytest
from xdsl.dialects import scf
from xdsl.parser import Parser
from xdsl.rewriter import InsertPoint, Rewriter

from abele.compiler.numerics import NumericsCheck
from abele.dialects import graph, tile
from abele.dialects.exchange import transfers
from abele.dialects.registry import new_context
from abele.dialects.syntax import integer
from abele.lowering.to_tile import LowerToTilePass
from abele.passes.canonicalize.simplify import SimplifyPass
from abele.passes.training.add_optimizer import AddOptimizerPass
from abele.passes.training.autodiff.differentiate import DifferentiatePass
from abele.support.errors import Error

TRAINING = """
graph.variable trainable @w : tensor<4xf32> = #graph.literal<[1.0, -2.0, 0.5, 3.0] : f32>
func.func @main() {
  %x = exchange.host_load "x" : tensor<4xf32>
  %w = graph.read @w : tensor<4xf32>
  %p = graph.mul %x, %w : tensor<4xf32>
  %sum = graph.reduce sum %p [0] : tensor<4xf32> -> tensor<1xf32>
  %loss = graph.reshape %sum : tensor<1xf32> -> tensor<f32>
  exchange.host_store "loss", %loss : tensor<f32>
  func.return
}
"""
LOGGING = """
exchange.buffer @log rows 2 : tensor<4xf32>
graph.variable mutable @last : tensor<4xf32> = #graph.literal<0.0 : f32>
func.func @main() {
  %x = exchange.host_load "x" : tensor<4xf32>
  exchange.store %x to @log row 1 : tensor<4xf32>
  graph.assign @last, %x : tensor<4xf32>
  func.return
}
"""


def first(module, kind):
    return next(op for op in module.walk() if isinstance(op, kind))


def zero_gradient(module):
    op = first(module, graph.GradientOp)
    Rewriter.insert_op(zeros := graph.SubOp(op.value, op.value), InsertPoint.before(op))
    op.operands[0] = zeros.result


def ascend(module):
    *_, op = (
        op
        for op in module.walk()
        if isinstance(op, graph.SubOp) and isinstance(op.lhs.owner, graph.ReadOp)
        if op.lhs.owner.symbol == "w"
    )
    Rewriter.replace_op(op, graph.AddOp(op.lhs, op.rhs))


def never_update(module):
    Rewriter.erase_op(first(module, scf.IfOp))


def lose_store(module):
    Rewriter.erase_op(first(module, transfers.StoreOp))


def lose_copy(module):
    Rewriter.erase_op(first(module, tile.CopyOp))


def wrong_row(module):
    first(module, transfers.RowAccessOp).row = integer(0)


GRADIENTS = [DifferentiatePass(), SimplifyPass()]
SGD = AddOptimizerPass(optimizer="sgd", rate=1e-4)
ADAM = AddOptimizerPass(optimizer="adam", accumulation_steps=3)


@pytest.mark.parametrize(
    ("text", "passes", "damage", "what"),
    [
        (TRAINING, GRADIENTS, zero_gradient, "the gradient of 'w':"),
        (TRAINING, [*GRADIENTS, SGD], ascend, "the variable 'w':"),
        (TRAINING, [*GRADIENTS, ADAM, SimplifyPass()], never_update, "the variable 'w' in step 3:"),
        (LOGGING, [], lose_store, "the remote buffer 'log':"),
        (LOGGING, [], wrong_row, "the remote buffer 'log':"),
        (LOGGING, [LowerToTilePass()], wrong_row, "the remote buffer 'log':"),
        (LOGGING, [LowerToTilePass()], lose_copy, "the variable 'last':"),
    ],
    ids=["gradient", "update", "accumulation", "store", "row", "tile row", "tile assignment"],
)
def test_the_broken_pass_is_blamed(text, passes, damage, what):
    module = Parser(new_context(), text).parse_module()
    check = NumericsCheck(module)
    for item in passes:
        item.apply(new_context(), module)
        check.check(module, item.name)
    damage(module)
    with pytest.raises(Error, match=f"^broken changes {what}"):
        check.check(module, "broken")
