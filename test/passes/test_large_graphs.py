"""Long chains and wide sharing neither overflow the stack nor blow up the IR."""

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.rewriter import InsertPoint

from abele.dialects import exchange, graph
from abele.dialects.module import MAIN, new_module
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import tensor_type
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.weights.hoist import HoistPass
from abele.support.dtypes import INT64

VECTOR = tensor_type([2], INT64)


def module_of(build, source=(1, 2)):
    """`build` takes an emitter and a frozen weight, and returns the outputs."""
    weight = graph.VariableOp("w", VECTOR, graph.LiteralAttr.of(np.array(source)), frozen=True)
    main = func.FuncOp(MAIN, ([], []))
    builder = Builder(InsertPoint.at_end(main.body.block))
    outputs = build(graph.Emitter(builder), builder.insert(graph.ReadOp(weight)).result)
    for number, output in enumerate(outputs):
        builder.insert(exchange.HostStoreOp(f"out{number}", output))
    builder.insert(func.ReturnOp())
    module = new_module()
    module.body.block.add_ops([weight, main])
    return module


def multiples(emit, w, count):
    sums = [w]
    for _ in range(count - 1):
        sums.append(emit(graph.AddOp(sums[-1], w)))
    return sums


def fused_ops(module):
    FuseElementwisePass().rewrite(module)
    module.verify()
    return [op for op in module.walk() if isinstance(op, graph.FusedOp)]


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    module = module_of(lambda emit, w: multiples(emit, w, 64 * 20 + 1)[-1:])
    assert len(fused_ops(module)) == 20
    assert Interpreter(module).run({})["out0"].tolist() == [1281, 2562]


def test_a_kernel_has_a_bounded_number_of_operands_and_results():
    module = module_of(lambda emit, w: multiples(emit, w, 100))
    assert max(len(op.inputs) + len(op.outputs) for op in fused_ops(module)) == 16
    assert [x[0] for x in Interpreter(module).run({}).values()] == list(range(1, 101))


def test_a_long_chain_is_hoisted_whole():
    module = module_of(lambda emit, w: multiples(emit, w, 1500)[-1:])
    HoistPass().rewrite(module)
    assert len(computed_names(module)) == 1
    assert Interpreter(module).run({})["out0"].tolist() == [1500, 3000]


def test_initializers_do_not_repeat_what_they_share():
    module = module_of(lambda emit, w: [emit(graph.NegOp(x)) for x in multiples(emit, w, 50)])
    HoistPass().rewrite(module)
    assert sum(isinstance(op, graph.AddOp) for op in module.walk()) == 49
    assert [x[0] for x in Interpreter(module).run({}).values()] == list(range(-1, -51, -1))


def computed_names(module):
    variables = (op for op in module.ops if isinstance(op, graph.VariableOp))
    return {op.variable_name for op in variables if isinstance(op.source, graph.ComputedAttr)}


def test_computed_variables_of_two_modules_share_a_name_only_if_they_are_equal():
    def names(kind=graph.MulOp, number=2, source=(1, 2), others=0):
        def build(emit, w):
            return [*[emit.flip(w, [0])] * others, emit(kind(w, emit.scalar(number, w)))]

        HoistPass().rewrite(module := module_of(build, source))
        return computed_names(module)

    assert names() == names(others=3)
    assert len(names() | names(kind=graph.AddOp) | names(number=3) | names(source=(1, 3))) == 4
