"""The memory pressure predicted on graph IR bounds the scratch that is then allocated."""

import pytest
from helpers import small_models
from helpers.compiled import parse
from helpers.planned import convolutional, images, language_model, shapes_of, tokens, weights

import abele
from abele.compiler.pipeline import LOWERING, passes_for
from abele.dialects.exchange.transfers import SPILL
from abele.dialects.module import entry_of
from abele.frontend.opening import open_source
from abele.passes.inplace.automatic import InplacePass
from abele.passes.streaming.by_budget.fit_scratch import FitScratchPass
from abele.passes.streaming.by_budget.pressure import MemoryPressure
from abele.passes.tile.allocate import frame_bytes
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.support.plan import Plan

ROOMY = Plan(piece=1 << 30, resident=1 << 30, scratch=1 << 30)
TIGHT = Plan(recompute="cheap", piece=1 << 16, scratch=1 << 20, window=1 << 17)
TRAINING = TrainingSpec("cross-entropy", abele.SGD(0.1, momentum=0.5))

MARGINS = {ROOMY: 0.02, TIGHT: 0.25}
"""How far the allocated bytes may be from the prediction. A frame full of transfers packs worse."""


def pressure_of(module):
    return MemoryPressure(entry_of(module).body.block.ops)


def predicted_and_allocated(module, passes):
    predicted = int(pressure_of(module).profile().max())
    for item in passes:
        item.rewrite(module)
    return predicted, frame_bytes(entry_of(module), {})


PRODUCT = "graph.matmul %x, %x : !t, !t -> !t"
PROGRAMS = {
    "a result goes straight to its output": (
        0,
        f"""%a = {PRODUCT}
        %y = graph.reshape %a : !t -> tensor<4096xf32>
        exchange.host_store "y", %y : tensor<4096xf32>""",
    ),
    "parts are made inside their concatenation": (
        2,
        f"""%a = {PRODUCT}
        %b = graph.exp %x : !t
        %c = graph.concat %a, %b axis 0 : !t, !t -> tensor<128x64xf32>
        %y = graph.matmul %c, %x : tensor<128x64xf32>, !t -> tensor<128x64xf32>
        exchange.host_store "y", %y : tensor<128x64xf32>""",
    ),
    "a chain works in place": (
        1,
        f"""%a = {PRODUCT}
        %b = graph.exp %a : !t
        %c = graph.tanh %b : !t
        %y = graph.matmul %c, %x : !t, !t -> !t
        exchange.host_store "y", %y : !t""",
    ),
    "an operand that a view still needs is not overwritten": (
        2,
        f"""%a = {PRODUCT}
        %t = graph.transpose %a [1, 0] : !t -> !t
        %b = graph.exp %a : !t
        %y = graph.matmul %b, %t : !t, !t -> !t
        exchange.host_store "y", %y : !t""",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_way_of_sharing_memory_is_predicted_exactly(name):
    tensors, body = PROGRAMS[name]
    module = parse(f"""
        !t = tensor<64x64xf32>
        func.func @main() {{
          %x = exchange.host_load "x" : !t
          {body}
          func.return
        }}""")
    size = tensors * 64 * 64 * 4
    assert predicted_and_allocated(module, [InplacePass(), *LOWERING]) == (size, size)


def residual_net():
    """Three convolutions, whose images lie channels-last."""
    graph = """model (float[N, 4, 12, 12] x) => (float[N, 10] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first)  b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1]>(b, second)  d = Relu(c)
        e = Conv<pads = [1, 1, 1, 1]>(d, third)  f = Add(e, b)
        g = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f)  h = Flatten(g)
        y = Gemm<transB = 1>(h, dense)
    }"""
    shapes = {"first": (24, 4, 3, 3), "second": (24, 24, 3, 3), "third": (24, 24, 3, 3)}
    return small_models.parse(graph, **weights(**shapes, dense=(10, 24 * 36)))


def fitted(folder, model, feed, training, plan):
    """The module just after `graph-fit-scratch`, and the passes that remain."""
    source = open_source(small_models.save(model, folder / "m.onnx"))
    passes = passes_for(source, CompileRequest(shapes_of(feed), abele.Options(), training), plan)
    done = 1 + [type(item) for item in passes].index(FitScratchPass)
    return source.transformed(passes[:done]), passes[done:]


@pytest.mark.parametrize("plan", [ROOMY, TIGHT], ids=["roomy", "tight"])
@pytest.mark.parametrize("training", [None, TRAINING], ids=["inference", "training"])
@pytest.mark.parametrize(
    ("model", "feed"),
    [(language_model, tokens(64)), (residual_net, images(32))],
    ids=["language", "images"],
)
def test_a_model_is_allocated_within_the_margin(tmp_path, model, feed, training, plan):
    module, passes = fitted(tmp_path, model(), feed, training, plan)
    if training and plan is TIGHT:
        assert any(SPILL in op.attributes for op in module.ops)
    if model is residual_net:
        assert any(live.is_channels_last for live in pressure_of(module).ranges)
    predicted, allocated = predicted_and_allocated(module, passes)
    assert allocated == pytest.approx(predicted, rel=MARGINS[plan])


def test_a_convolution_that_adds_its_own_input_costs_at_most_one_image_more(tmp_path):
    """The prediction lets it overwrite that operand, which its kernel still reads."""
    module, passes = fitted(tmp_path, convolutional(), images(32), None, ROOMY)
    predicted, allocated = predicted_and_allocated(module, passes)
    assert predicted <= allocated <= predicted + 32 * 24 * 12 * 12 * 4
