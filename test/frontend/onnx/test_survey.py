"""The list of all the causes for which a model is refused."""

import numpy as np
import pytest
from helpers.onnx_models import f32, graph_of, i64, imported, model_of, noise, op
from onnx import TensorProto, helper

from abele.frontend.onnx.model import read_model
from abele.frontend.onnx.survey import all_causes
from abele.support.errors import UnsupportedError

X = {"x": noise(2, 300)}


def causes(model):
    return all_causes(read_model(model))


def to_text(input, output, name):
    return op("Cast", input, output, name=name, to=TensorProto.STRING)


def axis_from(data):
    """Nodes that end in `axis`, which only a run can tell."""
    return [op("ReduceMax", data, "peak", keepdims=0), op("Cast", "peak", "axis", to=7)]


def test_causes_of_every_kind_are_listed_together():
    nodes = [
        op("Stranger", "x", "a", name="stranger", domain="far"),
        op("Attention", "a w", "b", name="turns", domain="com.microsoft", num_heads=1, do_rotary=1),
        op("Softmax", "b", "c", name="typo", axes=1),
        to_text("c", "d", "first"),
        op("Cast", "d", "e", to=TensorProto.FLOAT),
        to_text("e", "y", "second"),
        op("SequenceConstruct", "x", "several"),
    ]
    fed = {**X, "words": np.array(["a"], object), "wave": np.complex64([1])}
    assert causes(model_of(nodes, fed, "y several", w=noise(3, 9), z=np.complex64([1]))) == [
        "initializer 'z', input 'wave': complex64 elements are not supported",
        "input 'words': string elements are not supported",
        "the model uses ops that abele does not support in opset 20:",
        "  far.Stranger: 'stranger'",
        "node 'typo' (Softmax): it takes no attribute 'axes' in opset 20",
        "node 'turns' (com.microsoft.Attention): the attribute 'do_rotary' is not supported",
        "nodes 'first', 'second' (Cast): string elements are not supported",
        "output 'several' is a sequence; only tensors can be output",
    ]


def test_a_cause_behind_an_unsupported_op_is_found():
    nodes = [op("Det", "x", "d"), *axis_from("d"), op("CumSum", "d axis", name="sums")]
    *_, last = causes(model_of(nodes, {"x": noise(40, 9, 9)}))
    assert last.startswith("node 'sums' (CumSum): its input 'axis' must be known")
    assert "input 'x'" in last


def test_what_merely_follows_from_a_cause_is_left_out():
    nodes = [
        op("Stranger", "x", "a axis", name="stranger"),
        op("CumSum", "a axis", "b"),
        op("MatMul", "b w", "c"),
        op("Neg", "c"),
    ]
    assert causes(model_of(nodes, X, w=noise(7, 7)))[1:] == ["  Stranger: 'stranger'"]


def test_causes_in_subgraphs_and_functions_are_listed():
    def arm(name):
        return graph_of([to_text("x", "t", name), op("Cast", "t", "r", to=1)], "", "r")

    both = graph_of([to_text("x", "p", "one"), to_text("x", "q", "two")], "", "p q")
    plain = graph_of([op("Neg", "x", "p"), op("Abs", "x", "q")], "", "p q")
    nodes = [
        op("If", "c", "a b", then_branch=both, else_branch=plain),
        op("If", "c", "d", then_branch=arm("then"), else_branch=arm("else")),
        op("Own", "a", "e", name="call", domain="local"),
        op("Sum", "b d e"),
    ]
    model = model_of(nodes, {**X, "c": np.array(True)})
    body = [to_text("i", "o", "inner")]
    model.functions.append(helper.make_function("local", "Own", "i", "o", body, []))
    (line,) = causes(model)
    for name in ("one", "two", "then", "else", "call/inner"):
        assert repr(name) in line


def test_a_model_that_runs_has_no_causes():
    untaken = graph_of([to_text("x", "t", "untaken")], "", "t")
    taken = graph_of([op("Reshape", "x shape", "t")], "", "t")
    nodes = [to_text("x", "unused", "dead"), op("If", "c", then_branch=taken, else_branch=untaken)]
    assert causes(model_of(nodes, {**X, "shape": i64([600])}, c=np.array(True))) == []


def test_a_fault_behind_a_size_from_data_is_listed():
    nodes = [op("NonZero", "x", "y"), op("Neg", "y", "y", name="again")]
    assert causes(model_of(nodes, X)) == ["node 'again' (Neg): its output 'y' is defined twice"]


def test_a_misfit_of_guessed_shapes_is_set_apart():
    model = model_of([op("MatMul", "x w", name="product")], X, w=noise(7, 7))
    (line,) = causes(model)
    assert line.startswith("node 'product' (MatMul)")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "width"
    heading, line = causes(model)
    assert "guessed shapes 'x' [2, 16]" in heading
    assert line.startswith("  node 'product' (MatMul)")


@pytest.mark.parametrize(
    ("node", "opset", "last"),
    [
        (op("Gelu", "x"), 13, "Gelu is supported from opset 20 on"),
        (op("Stranger", "x", name="s"), 6, "  Stranger: 's'"),
        (op("Conv", "x x", domain="com.microsoft.nchwc"), 13, "ORT_ENABLE_EXTENDED"),
    ],
)
def test_a_remedy_is_given_only_where_it_helps(node, opset, last):
    assert last in causes(model_of([node], X, opset=opset))[-1]


@pytest.mark.parametrize("fed", [True, False])
def test_a_recurrent_layer_is_not_blamed_as_a_loop(fed):
    nodes = [
        op("RNN", "x w r", "h", name="layer", hidden_size=2),
        *axis_from("h"),
        op("CumSum", "h axis"),
    ]
    x = {"x": f32(noise(3, 1, 2))}
    model = model_of(
        nodes, x if fed else {}, w=noise(1, 2, 2), r=noise(1, 2, 2), **({} if fed else x)
    )
    with pytest.raises(UnsupportedError, match="input 'x'" if fed else "the result of 'layer'"):
        imported(model)
