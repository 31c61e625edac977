import numpy as np
from helpers import small_models as models

import abele
from abele import AdamW, ops
from abele.compiler.pipeline import passes_for
from abele.dialects.types import size_of
from abele.frontend.opening import open_source
from abele.passes.tile.ipu.profile import ChipProfile
from abele.passes.tile.ipu.work import is_elementwise, work_of
from abele.protocol.request import CompileRequest, TrainingSpec


def network():
    b, random = abele.Builder(), np.random.default_rng(0)

    def weight(name, *shape):
        return b.variable(name, random.standard_normal(shape, np.float32))

    h = ops.conv(b.input("x", (2, 16, 8, 8)), weight("full", 32, 8, 3, 3), padding=1, groups=2)
    h = ops.max_pool(ops.conv(h, weight("each", 32, 1, 3, 3), padding=1, groups=32), 2, 2)
    h = ops.layer_norm(h.reshape(2, 32, 16) + weight("table", 9, 16)[b.input("i", 32, "int64")])
    h = ops.softmax(h @ h.transpose(0, 2, 1)) @ h @ weight("classes", 16, 20)
    b.output("loss", ops.cross_entropy(h, b.input("labels", (2, 32), "int64")))
    b.output("best", ops.argmax(h, 2))
    return b


def rankings():
    graph = """g (float[3, 40] x) => (float[3, 2] y, int64[3, 2] at) {
        sums = CumSum(x, axis)
        y, at = TopK(sums, k)
    }"""
    return models.parse(graph, axis=np.array(1), k=np.array([2]))


def test_the_loops_of_every_codelet_cover_its_operands_and_its_products():
    step, seen = TrainingSpec("loss", AdamW()), set()
    for model, training in ((network(), None), (network(), step), (rankings(), None)):
        source = open_source(model)
        passes = passes_for(source, CompileRequest({}, abele.Options(target="ipu-mk1"), training))
        steps = ChipProfile(source.transformed(passes)).trace.steps
        for op in (op for step in steps for op in step.codelets if not is_elementwise(op)):
            work = work_of(op)
            whole = np.array(work.sizes, int).reshape(-1, 1)
            for value, operand in zip(op.operands, work.operands, strict=True):
                assert operand.boxes(0 * whole, whole)[1].prod() == size_of(value), op.name
            assert 2 * work.products * whole.prod() == op.flops, op.name
            seen.add(type(op))
    assert {kind.name.removeprefix("tile.") for kind in seen} >= {
        *("arg_reduce", "arg_sort", "attention", "conv", "cross_entropy", "depthwise", "gather"),
        *("matmul", "normalize", "pool", "reduce", "scan", "scatter", "softmax", "unpool"),
    }
