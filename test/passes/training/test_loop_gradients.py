"""Gradients through loops that end early or have an open length, by finite differences."""

import numpy as np
import onnx
import pytest
from helpers.onnx_models import i64, model_of, op
from helpers.training import check_gradients, gradients, imported_for, normal, ops_of
from xdsl.dialects.builtin import UnitAttr

from abele.dialects import graph
from abele.support.errors import UnsupportedError


def trainable(model, mode="training", **options):
    module = imported_for(mode, model, **options)
    weights = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
    for variable in ops_of(module, graph.VariableOp):
        variable.source = graph.LiteralAttr.of(weights[variable.variable_name])
        variable.trainable = UnitAttr() if variable.variable_name in ("w", "r") else None
    return module


def growing(trips):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20]>
        case (double[2] x) => (loss) {
            y = Loop(trips, yes, x) <body = b (int64 i, bool go, double[2] s) => (bool more, t) {
                t = Mul(s, w) sum = ReduceSum<keepdims = 0>(t)
                more = Less(sum, most) }>
            loss = ReduceSum<keepdims = 0>(y) }""")
    weights = {"trips": i64(trips), "yes": np.array(True), "most": np.array(10.0)}
    weights["w"] = np.array([1.5, 1.25])
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


@pytest.mark.parametrize("mode", ["training", "inference"])
@pytest.mark.parametrize("start", [0.1, 2, 20])
def test_a_loop_that_may_end_early_has_a_gradient(mode, start):
    check_gradients(trainable(growing(5), mode), {"x": np.full(2, start, np.float64)})


def test_a_loop_with_no_bound_has_none():
    with pytest.raises(UnsupportedError, match="Loop_0: the loop needs a known trip count"):
        gradients(trainable(growing(2**63 - 1)), ["w"])


@pytest.mark.parametrize(("length", "batch"), [(0, 2), (1, 1), (3, 2)])
def test_a_recurrent_layer_of_open_length_has_a_gradient(length, batch):
    nodes = [
        op("LSTM", "x w r", "all", hidden_size=1, direction="bidirectional"),
        op("ReduceSumSquare", "all", "loss", keepdims=0),
    ]
    x = normal(length, batch, 1)
    model = model_of(nodes, {"x": x}, "loss", w=normal(2, 4, 1), r=normal(2, 4, 1, seed=1))
    module = trainable(model, shapes="x:n[0:8]xb[0:4]x1", check_shapes=False)
    check_gradients(module, {"x": x})
