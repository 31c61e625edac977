"""PopART's attributes and ops."""

import numpy as np
import pytest
from helpers.onnx_models import f32, i64, imported, interpret, noise, op, ramp
from helpers.popart_models import graphcore, popart_model

import abele
from abele.dialects import graph
from abele.dialects.graph import Placement, placement_of


def result_of(kind, inputs, **attributes):
    model = popart_model([graphcore(kind, " ".join(inputs), **attributes)], inputs)
    return interpret(model, inputs)["y"]


@pytest.mark.parametrize(
    ("reduction", "reduce"), [("Sum", np.sum), ("Mean", np.mean), ("None", np.asarray)]
)
def test_losses(reduction, reduce):
    x, p = noise(2, 3), f32([[0.5, 0.25, 0.25], [0.1, 0.2, 0.7], [0, 1, 0]])
    l1 = result_of("L1", {"x": x}, reduction=reduction, **{"lambda": 0.5})
    np.testing.assert_allclose(l1, reduce(np.abs(x) / 2), 1e-6, strict=True)
    nll = result_of("Nll", {"p": p, "labels": np.int32([1, 2, 1])}, reduction=reduction)
    np.testing.assert_allclose(nll, reduce(-np.log(f32([0.25, 0.7, 1]))), 1e-6, strict=True)


def test_a_mean_leaves_out_ignored_labels():
    inputs = {"p": -ramp(3, 2), "labels": np.int32([1, -1, 0])}
    assert result_of("Nll", inputs, ignoreIndex=-1, inputIsLogProbability=1) == (1 + 4) / 2


def test_init():
    zeros = result_of("Init", {}, shape=[2, 3], data_type=6, init_type=1)
    np.testing.assert_array_equal(zeros, np.zeros((2, 3), np.int32), strict=True)


def test_dynamic_parts_at_an_index_from_the_data():
    nodes = [
        graphcore("DynamicSlice", "x at", "part", axes=[0, 1], sizes=[2, 1], noOverlap=1),
        graphcore("DynamicUpdate", "x to part", axes=[0, 1], sizes=[2, 1]),
    ]
    inputs = {"x": ramp(4, 3), "at": np.uint32([1, 2])}
    session = abele.InferenceSession(popart_model(nodes, inputs, to=np.uint32([2, 0])))
    wanted = ramp(4, 3)
    wanted[2:, 0] = wanted[1:3, 2]
    np.testing.assert_array_equal(session.run(None, inputs)[0], wanted)
    with pytest.raises(abele.InputError, match="out of range"):
        session.run(None, inputs | {"at": np.uint32([3, 0])})


def test_nodes_are_placed_and_ordered_as_they_state():
    nodes = [
        op("Exp", "x", "a", __ipu_number=1),
        op("Sin", "x", "b", __execution_phase=2, __schedule_priority=1.0),
        op("Add", "a b", __schedule_priority=9.0),
    ]
    module, _ = imported(popart_model(nodes, {"x": noise(2)}))
    assert [(x.name, placement_of(x)) for x in module.walk() if isinstance(x, graph.TensorOp)] == [
        ("graph.sin", Placement(phase=2)),
        ("graph.exp", Placement(device=1)),
        ("graph.add", Placement()),
    ]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (op("Exp", "x", __ipu_number=-1), "'__ipu_number' must be an integer from 0"),
        (op("Exp", "x", __execution_phase="one"), "'__execution_phase' must be an integer"),
        (op("Exp", "x", __schedule_priority=float("nan")), "must be a number"),
        (graphcore("L1", "x", reduction="Median"), "Median"),
        (graphcore("Nll", "x n"), r"labels must have shape \[2\]"),
        (graphcore("Init", "", shape=[2], data_type=1), "data_type must be one of"),
        (graphcore("Init", "", shape=[2], data_type=11, batch_axis=1), "batch_axis 1 is out"),
        (graphcore("DynamicSlice", "x n", axes=[0, 1], sizes=[1, 1]), "must hold 2 integer"),
        (graphcore("DynamicSlice", "x n", axes=[0], sizes=[3]), "shorter on axis 0"),
        (graphcore("DynamicUpdate", "x n x", axes=[0], sizes=[1]), "sizes must be those of"),
    ],
)
def test_mistakes(node, message):
    with pytest.raises(abele.ModelError, match=message):
        imported(popart_model([node], {"x": noise(2, 3)}, n=i64([0])))
