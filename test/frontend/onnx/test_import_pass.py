import os
from pathlib import Path

import numpy as np
import pytest
from helpers.edge_cases import CASES
from helpers.onnx_models import (
    assert_same,
    f32,
    i64,
    imported,
    interpret,
    model_of,
    noise,
    op,
    ramp,
    run_onnxruntime,
)
from onnx import numpy_helper
from xdsl.utils.arg_spec import parse_spec

from abele.dialects import graph
from abele.dialects.module import entry_of, new_module, passes_done, source_of
from abele.dialects.names import label_of, tensor_name
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.registry import new_context
from abele.frontend.onnx.import_pass import ImportOnnxPass
from abele.frontend.onnx.model import read_model
from abele.support.errors import InputError, ModelError, OptionError, UnsupportedError

X = {"x": ramp(2, 3)}


def variables_of(module):
    return {op.variable_name: op for op in module.ops if isinstance(op, graph.VariableOp)}


def test_the_shape_of_the_result():
    nodes = [
        op("Shape", "w", "size"),
        op("Reshape", "x size", "flat", name="flatten"),
        op("Neg", "flat", "dead"),
        op("Mul", "flat w"),
    ]
    module, _ = imported(model_of(nodes, {**X, "unused": f32(0)}, w=noise(6), idle=noise(2)))
    ops = list(entry_of(module).body.ops)
    kinds = ["host_load", "host_load", "reshape", "read", "mul", "host_store", "return"]
    assert [op.name.partition(".")[2] for op in ops] == kinds
    named = [(label_of(op), tensor_name(op)) for op in (ops[2], ops[4])]
    assert named == [("flatten", "flat"), ("Mul_3", "y")]
    assert list(variables_of(module)) == ["w"]
    assert passes_done(module) == ["import-onnx"]


def test_the_pass_reads_the_source_once(tmp_path):
    module = new_module(source=str(CASES["external_data_offsets"]().save(tmp_path)))
    ImportOnnxPass().apply(new_context(), module)
    assert source_of(module) is None
    assert f'#graph.file<"{tmp_path}/weights.bin", 21>' in (text := str(module))
    ImportOnnxPass().rewrite(module)
    assert str(module) == text


def test_large_constants_are_frozen_variables_and_any_name_will_do():
    table = numpy_helper.from_array(noise(2000))
    nodes = [op("Constant", "", "table", value=table), op("Mul", "table main")]
    model = model_of(nodes, {}, main=f32(2))
    frozen = {name: bool(op.frozen) for name, op in variables_of(imported(model)[0]).items()}
    assert frozen == {"table": True, "main": False}
    assert_same(interpret(model, {}), {"y": 2 * noise(2000)})


def test_options_are_easy_to_type():
    text = 'import-onnx{shapes="ids:1x128 in:0:3 scale:" fetch="/a/b c"}'
    assert (
        str(ImportOnnxPass.of({"ids": (1, 128), "in:0": (3,), "scale": ()}, ["/a/b", "c"])) == text
    )


@pytest.mark.parametrize("name", ['a, {"b"}\\', "é\n%20", "x:1x2", "it's"])
def test_any_name_survives_the_pipeline_syntax(name):
    model = model_of([op("Neg", "x")], {name: ramp(2)})
    model.graph.node[0].input[0] = name
    text = str(ImportOnnxPass.of({name: (2,)}, [name]))
    assert not set(text[len("import-onnx{") : -1].replace('"', "", 4)) & set(",{}\"'\\\n")
    ImportOnnxPass.from_spec(parse_spec(text)).import_into(
        module := new_module(), read_model(model)
    )
    assert_same(Interpreter(module).run({name: ramp(2)}), {name: ramp(2)})


def batched():
    model = model_of([op("Add", "a b")], {"a": ramp(1, 3), "b": ramp(1, 3)})
    for input in model.graph.input:
        input.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, r'open shape \[batch, 3\].*import-onnx\{shapes="a:1x3"\}'),
        ({"a": (2, 3), "b": (4, 3)}, "'batch' is 2 in input 'a' but 4 in input 'b'"),
        ({"a": (2, 4)}, r"must have shape \[batch, 3\], got \[2, 4\]"),
        ({"a": (3,)}, "must have shape"),
        ({"aa": (2, 3)}, "no input 'aa'; did you mean 'a'"),
    ],
)
def test_shapes_must_fit(shapes, message):
    with pytest.raises(InputError, match=message):
        imported(batched(), shapes)


def test_a_symbol_that_is_given_once_holds_for_all_inputs():
    assert '"b" : tensor<5x3xf32>' in str(imported(batched(), {"a": (5, 3)})[0])


def test_a_malformed_option():
    with pytest.raises(OptionError, match="as in input_ids:1x128"):
        ImportOnnxPass(shapes="a=2x3").import_into(new_module(), read_model(batched()))


def test_fetch_needs_only_what_it_depends_on():
    model = model_of([op("Neg", "x", "hidden"), op("Det", "hidden")], X)
    assert_same(interpret(model, X, ["hidden", "x"]), {"hidden": -X["x"], **X})
    with pytest.raises(InputError, match="no tensor 'hiden' to fetch; did you mean 'hidden'"):
        imported(model, fetch=["hiden"])


def test_a_shape_must_not_depend_on_data():
    nodes = [op("Abs", "s", "t"), op("Reshape", "x t", name="fold")]
    model = model_of(nodes, {**X, "s": i64([6])}, s=i64([6]))
    assert_same(interpret(model, X), {"y": ramp(6)})
    with pytest.raises(UnsupportedError, match=r"node 'fold' \(Reshape\).*data of input 's'"):
        imported(model, {"s": (1,)})


def assignment_under_a_mask(fill, **attributes):
    nodes = [
        op("Greater", "x two", "mask"),
        op("NonZero", "mask", "found", name="search"),
        op("Transpose", "found", "places", perm=[1, 0]),
        op("Shape", "places", "count", end=1),
        op("Expand", "fill count", "updates"),
        op("ScatterND", "x places updates", **attributes),
    ]
    return model_of(nodes, X, two=f32(2), fill=fill)


def test_a_scalar_assigned_under_a_mask_needs_no_dynamic_shape():
    model = assignment_under_a_mask(f32(9))
    assert "graph.bind" not in str(imported(model)[0])
    assert_same(interpret(model, X), {"y": f32([[0, 1, 2], [9, 9, 9]])})


@pytest.mark.parametrize(("fill", "reduction"), [(f32([7, 8, 9]), "none"), (f32(9), "add")])
def test_other_assignments_under_a_mask_go_by_its_count(fill, reduction):
    model = assignment_under_a_mask(fill, reduction=reduction)
    assert_same(interpret(model, X), run_onnxruntime(model, X))


def test_a_long_chain_of_shape_arithmetic():
    chain = [op("Neg", f"s{i}", f"s{i + 1}") for i in range(2000)]
    model = model_of([*chain, op("Reshape", "x s2000")], X, s0=i64([6]))
    assert_same(interpret(model, X), {"y": ramp(6)})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([op("MatMul", "x x")], "contracted axes"),
        ([op("Add", "x")], "at least 2 input"),
        ([op("Add", "x _")], "input 'B' is missing"),
        ([op("Add", "x y")], "defines 'y'.*cyclic"),
        ([op("Neg", "t")], "defines 't'.*incomplete"),
        ([op("Neg", "x", "x")], "defined twice"),
        ([op("Concat", "x x")], "'axis' is missing"),
        ([op("Softmax", "x", axis=2)], "axis 2 is out of range"),
        ([op("Softmax", "x", axis=1.0)], "must be of type int"),
        ([op("Softmax", "x", axes=1)], "no attribute 'axes'"),
        ([op("Gelu", "x", approximate="fast")], "one of none, tanh"),
        ([op("Reshape", "x five")], r"cannot reshape \[2, 3\] to \[5\]"),
        ([op("SequenceLength", "x")], "must be a sequence"),
        ([op("Mish", "five")], "must be floats"),
    ],
)
def test_an_invalid_node_is_named(nodes, message):
    with pytest.raises(ModelError, match=rf"^node '{nodes[0].op_type}_0' \(.*{message}"):
        imported(model_of(nodes, X, five=i64([5])))


@pytest.mark.parametrize(("opset", "remedy"), [(6, "version_converter"), (999, "older opset")])
def test_an_opset_out_of_range(opset, remedy):
    with pytest.raises(UnsupportedError, match=remedy):
        imported(model_of([op("Add", "x x")], X, opset=opset))


@pytest.mark.models
@pytest.mark.parametrize("variant", ["", "-dynamic", "-raw", "-legacy"])
@pytest.mark.parametrize("name", ["minilm", "resnet50", "distilgpt2", "bert"])
def test_real_models(name, variant):
    path = Path(os.environ["ABELE_MODELS"], f"{name}{variant}.onnx")
    inputs = dict(np.load(path.with_suffix(".inputs.npz")))
    want = run_onnxruntime(path, inputs)
    largest = max(abs(array).max() for array in want.values())
    assert_same(interpret(path, inputs), want, rtol=0, atol=1e-4 * largest)
