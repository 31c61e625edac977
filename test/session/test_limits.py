"""Small files that ask for a great deal are refused, and say which limit they pass."""

from pathlib import Path

import numpy as np
import pytest
from helpers.onnx_models import f32, graph_of, i64, model_of, op, ramp
from onnx import helper

import abele
from abele.frontend.onnx.building import importer

X = {"x": f32([1, 2])}


def with_functions(count, calls):
    """Each function calls the one before it `calls` times."""
    model = model_of([op(f"F{count}", "x", domain="my")], X)
    model.opset_import.add(domain="my", version=1)
    for n in range(count + 1):
        body = [
            op(f"F{n - 1}", f"v{k}", f"v{k + 1}", domain="my") for k in range(calls if n else 0)
        ]
        ends = ["v0"], [f"v{len(body)}"]
        model.functions.append(helper.make_function("my", f"F{n}", *ends, body, model.opset_import))
    return model


def with_loops(depth, trips, innermost):
    nodes = [innermost]
    for n in range(depth):
        body = graph_of(nodes, f"i{n} c{n} s{n}", f"c{n} o{n}")
        carried, result = ("x", "y") if n == depth - 1 else (f"s{n + 1}", f"o{n + 1}")
        nodes = [op("Loop", f"trips go {carried}", result, body=body)]
    return model_of(nodes, X, trips=i64(trips), go=np.array(True))


def expanded(shape, *nodes):
    return model_of([op("Expand", "one size", "big"), *nodes], X, one=i64(1), size=i64(shape))


AS_A_SHAPE = op("ReduceMin", "z", "n", keepdims=0), op("Unsqueeze", "x n")

MODELS = {
    "at most 1,000,000 can be compiled": with_functions(40, calls=2),
    "nest over 48 deep": with_functions(60, calls=1),
    "writing it out takes over": with_loops(4, 1000, op("Concat", "s0 x", "o0", axis=0)),
    "most for so small a model": with_loops(20, 2, op("NonZero", "s0", "o0")),
    "a run may take at most": with_loops(4, 1000, op("Neg", "s0", "o0")),
    "at most 32 axes": expanded([1] * 33, op("Neg", "big")),
    "at most 1,000,000,000,000 elements": expanded([2**40], op("ReduceSum", "big")),
    "a sequence has under": expanded([2**30], op("SplitToSequence", "big")),
    "a tensor of over 1048576": expanded([2**21], op("Neg", "big", "z"), *AS_A_SHAPE),
    "more work than": expanded([1000, 1000], op("MatMul", "big big", "z"), *AS_A_SHAPE),
    "writing it out": model_of(
        [op("MaxPool", "x", "z y", kernel_shape=[3000] * 2, pads=[1500] * 4)],
        {"x": ramp(1, 1, 2, 2)},
    ),
}


@pytest.mark.parametrize("message", MODELS)
def test_a_model_past_a_limit(message, monkeypatch):
    monkeypatch.setattr(importer, "MAX_IMPORT_EFFORT", 100)  # The same path, in less time.
    with pytest.raises(abele.Error, match=message):
        abele.InferenceSession(MODELS[message])


def in_main(text):
    return f"func.func @main() {{\n{text}\nfunc.return\n}}"


def calling(count, call):
    functions = (
        f"func.func @f{n}() {{\n{call.format(n + 1)}\nfunc.return\n}}" for n in range(count)
    )
    return "\n".join([*functions, f"func.func @f{count}() {{ func.return }}"])


def aliases(count, uses):
    lines = (f"#a{n + 1} = [{', '.join([f'#a{n}'] * uses)}]" for n in range(count))
    return "\n".join(["#a0 = 1", *lines, f"builtin.module attributes {{a = #a{count}}} {{}}"])


TEXTS = {
    "the limit is 64 regions": "builtin.module {\n" * 1000,
    ":1:1: the IR is nested too deeply": "builtin.module attributes {a = " + "[" * 5000,
    ":1: the IR is nested too deeply": aliases(2000, uses=1),
    "the alias stands for over": aliases(60, uses=2),
    "the text is malformed": "#a = " + "9" * 5000,
    "`dense` holds at most": in_main("%a = arith.constant dense<1.0> : tensor<99999x99999xf32>"),
    "at most 1024 bits": in_main("%a = arith.constant 1 : i99999999999"),
    "nest over 64 deep": calling(70, "func.call @f{0}() : () -> ()"),
    "a run may take at most": calling(60, "tile.call @f{0}() : ()\n" * 2),
    "Unknown comparison": in_main(
        "%a = arith.constant 1.0 : f32\n%b = arith.cmpf og, %a, %a : f32"
    ),
    "ir.mlir is empty": "\n",
    "is a Git LFS pointer": "version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize("message", TEXTS)
def test_ir_past_a_limit(message, abele_opt, in_tmp_path):
    Path("ir.mlir").write_text(TEXTS[message])
    abele_opt("ir.mlir").refused(1, message)
