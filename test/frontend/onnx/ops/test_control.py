"""Branches, loops, sequences and functions."""

import numpy as np
import pytest
from helpers.onnx_models import (
    assert_same,
    f32,
    graph_of,
    i64,
    imported,
    interpret,
    model_of,
    noise,
    op,
    ramp,
    run_onnxruntime,
)
from onnx import AttributeProto, helper, numpy_helper
from xdsl.parser import Parser

from abele.dialects.registry import new_context
from abele.support.errors import ModelError, UnsupportedError

TRUE = np.array(True)


def op_names(model):
    module, _ = imported(model)
    assert str(Parser(new_context(), str(module)).parse_module()) == str(module)
    return [op.name for op in module.walk()]


def branches(otherwise):
    then = graph_of([op("Mul", "x k", "t")], "", "t", k=f32([2, 3]))
    return {"then_branch": then, "else_branch": graph_of([otherwise], "", "e")}


def test_a_branch_on_data_is_kept():
    inputs = {"c": TRUE, "x": f32([1, 2])}
    model = model_of([op("If", "c", **branches(op("Neg", "x", "e")))], inputs)
    assert "scf.if" in op_names(model)
    assert_same(interpret(model, inputs), {"y": f32([2, 6])})
    assert_same(interpret(model, {**inputs, "c": ~TRUE}), {"y": f32([-1, -2])})


def test_a_branch_on_a_shape_folds_away():
    arms = branches(op("Concat", "x x", "e", axis=0))
    nodes = [op("Size", "x", "n"), op("Greater", "n two", "c"), op("If", "c", **arms)]
    model = model_of(nodes, {"x": f32([1, 2])}, two=i64(2))
    assert not {"scf.if", "graph.variable"} & set(op_names(model))
    assert_same(interpret(model, {"x": f32([1, 2])}), {"y": f32([1, 2, 1, 2])})


def test_branches_of_different_shapes_need_the_input_that_chooses():
    node = op("If", "c", name="pick", **branches(op("Concat", "x x", "e", axis=0)))
    with pytest.raises(UnsupportedError, match=r"node 'pick' \(If\).*same types"):
        imported(model_of([node], {"c": TRUE, "x": f32([1, 2])}))


def loop_model(nodes, emitted="", trips=4, **weights):
    body = graph_of(nodes, "i going s", f"goes_on next {emitted}")
    node = op("Loop", "trips true x", f"y {emitted and 'all'}", body=body)
    outputs = " ".join(node.output)
    return model_of([node], {"x": f32([1])}, outputs, trips=i64(trips), true=TRUE, **weights)


def test_a_counted_loop_stays_a_loop():
    nodes = [
        op("Cast", "i", "f", to=1),
        op("Add", "s f", "next"),
        op("Identity", "going", "goes_on"),
    ]
    model = loop_model(nodes, "s")
    assert op_names(model).count("scf.for") == 1
    assert_same(
        interpret(model, {"x": f32([1])}), {"y": f32([7]), "all": f32([[1], [1], [2], [4]])}
    )


@pytest.mark.parametrize(("x", "y"), [(0.25, 4), (3, 12), (50, 100)])
def test_a_loop_may_end_on_data(x, y):
    model = loop_model([op("Add", "s s", "next"), op("Less", "next ten", "goes_on")], ten=f32(10))
    assert op_names(model).count("scf.while") == 1
    assert_same(interpret(model, {"x": f32([x])}), {"y": f32([y])})


def test_a_loop_whose_shapes_change_is_unrolled():
    nodes = [op("Concat", "s s", "next", axis=0), op("Less", "i two", "goes_on")]
    model = loop_model(nodes, trips=2**63 - 1, two=i64(2))
    assert not {"scf.for", "graph.variable"} & set(op_names(model))
    assert_same(interpret(model, {"x": f32([5])}), {"y": f32([5] * 8)})


def test_a_loop_on_data_whose_shapes_change_is_refused():
    nodes = [op("Concat", "s s", "next", axis=0), op("ReduceSum", "next", "sum")]
    nodes.append(op("Less", "sum ten", "goes_on"))
    with pytest.raises(UnsupportedError, match="the data of input 'x'"):
        imported(loop_model(nodes, trips=2**63 - 1, ten=f32(10)))


def test_scan_follows_axes_and_directions():
    body = graph_of(
        [op("Add", "s row", "next"), op("Identity", "next", "sum")], "s row", "next sum"
    )
    layout = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
    node = op("Scan", "zero x", "y sums", body=body, num_scan_inputs=1, **layout)
    x = ramp(2, 3)
    got = interpret(model_of([node], {"x": x}, "y sums", zero=f32([0, 0])), {"x": x})
    assert_same(got, {"y": x.sum(1), "sums": x[:, ::-1].cumsum(1)})


def test_sequences_fold_away():
    nodes = [
        op("SplitToSequence", "x two", "parts"),
        op("SequenceAt", "parts last", "tail"),
        op("SequenceErase", "parts", "rest"),
        op("SequenceInsert", "rest tail last", "moved"),
        op("ConcatFromSequence", "moved", axis=0),
        op("SequenceLength", "moved", "n"),
    ]
    model = model_of(nodes, {"x": ramp(5)}, "y n", two=i64(2), last=i64(-1))
    assert_same(interpret(model, {"x": ramp(5)}), {"y": f32([0, 1, 4, 2, 3]), "n": i64(3)})


def with_function(nodes, body, outputs="y"):
    model = model_of(nodes, {"x": noise(3)}, outputs)
    model.opset_import.add(domain="local", version=1)
    default = [helper.make_attribute("slope", 0.5)]
    signature = "local", "F", ["a", "limit"], ["b"]
    model.functions.append(helper.make_function(*signature, body, model.opset_import, [], default))
    return model


def test_functions_inline_with_their_attributes_and_optional_inputs():
    leaky = op("LeakyRelu", "a", "t")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
    nodes = [op("F", "x", "y", domain="local"), op("F", "x", "z", domain="local", slope=2.0)]
    model = with_function(nodes, [leaky, op("Clip", "t limit", "b")], "y z")
    assert_same(
        interpret(model, {"x": f32([-2, 0, 2])}), {"y": f32([-1, 0, 2]), "z": f32([-4, 0, 2])}
    )


def test_a_recursive_function_is_refused():
    model = with_function([op("F", "x", domain="local")], [op("F", "a", "b", domain="local")])
    with pytest.raises(ModelError, match="nest over"):
        imported(model)


def test_unsupported_ops_are_listed_at_once_wherever_they_are():
    nodes = [
        op("Det", "x", "d", name="top"),
        op("If", "d", "i", **branches(op("StringNormalizer", "x", "e", name="inner"))),
        op("F", "i", "f", domain="local", name="call"),
        op("Magic", "f", domain="local"),
    ]
    with pytest.raises(UnsupportedError) as error:
        imported(with_function(nodes, [op("Det", "a", "b")]))
    listed = [
        "  Det: 'top', 'call/Det_0'",
        "  local.Magic: 'Magic_3'",
        "  StringNormalizer: 'inner'",
    ]
    assert str(error.value).splitlines()[1:] == listed


@pytest.mark.parametrize("kind", ["If", "Loop", "Scan"])
def test_a_subgraph_of_ir_version_3_lists_its_initializers_as_inputs(kind):
    w, row = f32([2, 3]), f32([0, 0])
    fed = {"If": {}, "Loop": {"i": i64(0), "go": TRUE, "a": row}, "Scan": {"a": row, "e": f32(0)}}
    results = {"go": TRUE, "t": row} if kind == "Loop" else {"t": row}
    nodes = [op("Mul", "x w" if kind == "If" else "a w", "t")]
    body = graph_of(nodes, {**fed[kind], "w": w}, results, w=w)
    node = {
        "If": op("If", "c", then_branch=body, else_branch=body),
        "Loop": op("Loop", "n c x", body=body),
        "Scan": op("Scan", "x x", body=body, num_scan_inputs=1),
    }[kind]
    inputs = {"x": f32([1, 5]), "c": TRUE}
    model = model_of([op("Constant", "", "n", value=numpy_helper.from_array(i64(2))), node], inputs)
    model.ir_version, model.opset_import[0].version = 3, 9
    assert_same(interpret(model, inputs), run_onnxruntime(model, inputs))


def test_unsorted_nodes_run_in_graphs_subgraphs_and_functions():
    # The branch's own `y` is not the one that its node defines.
    body = graph_of([op("Add", "y late", "t"), op("Neg", "x", "y")], "", "t")
    nodes = [
        op("Twice", "b", domain="local"),
        op("If", "c", "b", then_branch=body, else_branch=body),
        op("Exp", "x", "late"),
    ]
    inputs = {"x": noise(3), "c": TRUE}
    model = model_of(nodes, inputs)
    steps = [op("Add", "m m", "r"), op("Identity", "a", "m")]
    model.functions.append(helper.make_function("local", "Twice", "a", "r", steps, []))
    b = np.exp(inputs["x"]) - inputs["x"]
    assert_same(interpret(model, inputs), {"y": 2 * b})
    assert_same(interpret(model, inputs, fetch=["b"]), {"b": b})
