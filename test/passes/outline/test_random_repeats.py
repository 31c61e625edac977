"""With outlining on or off, the same kernels run in the same order on the same addresses."""

import io
from random import Random

import pytest
from helpers.compiled import load, parse
from helpers.random_graphs import random_graph
from helpers.traces import trace
from xdsl.dialects import func
from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.printer import Printer

from abele import Options
from abele.compiler.pipeline import LOWERING, pipeline
from abele.dialects import exchange, graph
from abele.dialects.module import entry_of, symbols_of
from abele.dialects.names import node_location, to_ir
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import shape_of, tensor_type
from abele.passes.outline.outline import OutlinePass
from abele.protocol.request import CompileRequest


def repeated(seed, steps, **options):
    """Three copies of a random graph: on its inputs, on transposed ones, and on its variables."""
    case = random_graph(seed, steps, **options)
    module, inputs, rng = case.module, dict(case.inputs), Random(seed)
    block = entry_of(module).body.block
    *ops, terminator = block.ops
    ops.sort(key=lambda op: not isinstance(op, exchange.HostLoadOp))
    if rng.random() < 0.7:
        ops.sort(key=lambda op: isinstance(op, exchange.HostStoreOp))
    for name, variable in symbols_of(module).items():
        if isinstance(variable, graph.VariableOp):
            twin = graph.VariableOp(f"{name}.1", variable.type, variable.source)
            module.body.block.insert_op_before(twin, variable)
    for copy in range(3):
        values = {}
        for old in ops:
            new = [op := old.clone(values)]
            if isinstance(op, graph.VariableAccessOp) and copy == 1:
                op.variable = SymbolRefAttr(f"{op.symbol}.1")
            if isinstance(op, exchange.HostStreamOp):
                op.stream = to_ir(f"{old.stream_name}.{copy}")
            if isinstance(op, exchange.HostLoadOp):
                array = inputs[op.stream_name] = case.inputs[old.stream_name]
                if copy == 1:
                    inputs[op.stream_name] = array.T.copy()
                    op = exchange.HostLoadOp(
                        op.stream_name, tensor_type(array.T.shape, array.dtype)
                    )
                    new = [op, graph.TransposeOp(op.result, range(len(shape_of(op.result)))[::-1])]
                    values[old.result] = new[-1].result
            block.insert_ops_before(new, terminator)
    for op in reversed([op for op in block.ops if op in set(ops)]):
        block.erase_op(op)
    for number, op in enumerate(module.walk()):
        op.location = node_location(f"node{number}")
    return module, inputs


def optimized(module):
    for item in pipeline(CompileRequest({}, Options(outline=False)))[: -len(LOWERING)]:
        item.rewrite(module)
    return module


def outlined(module, threshold):
    OutlinePass(threshold).rewrite(module := module.clone())
    module.verify()
    return module


def assert_same_bits(first, second):
    assert {k: x.tobytes() for k, x in first.items()} == {k: x.tobytes() for k, x in second.items()}


@pytest.mark.parametrize("seed", range(24))
def test_the_same_launches(seed):
    plain, inputs = repeated(seed, steps=4 + seed % 9)
    if seed % 2:
        optimized(plain)
    shared = outlined(plain, threshold=1 if seed % 4 == 3 else -1)
    assert_same_bits(Interpreter(shared).run(inputs), Interpreter(plain).run(inputs))
    assert trace(shared, seed % 3 > 0) == trace(plain, seed % 3 > 0)


def test_the_random_graphs_have_repeats():
    modules = [outlined(repeated(seed, steps=8)[0], -1) for seed in range(5)]
    assert all(any(isinstance(op, func.CallOp) for op in module.walk()) for module in modules)


def test_compiled_results_have_the_same_bits():
    plain, inputs = repeated(2, steps=6, dtypes=["f32"])
    first, second = load(plain), load(outlined(plain, -1))
    for _ in range(2):
        assert_same_bits(first.run(inputs), second.run(inputs))


def test_outlined_ir_can_be_printed_and_resumed():
    shared = outlined(optimized(repeated(5, steps=12)[0]), -1)
    text = io.StringIO()
    Printer(text, print_debuginfo=True).print_op(shared)
    assert trace(parse(text.getvalue())) == trace(shared)
