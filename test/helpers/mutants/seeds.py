"""The sound models and IR from which mutants are made."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from helpers import contrib_cases, open_models
from helpers.decoders import Tiny, request_for
from helpers.node_cases import node_cases
from helpers.onnx_models import f32, i64, model_of, noise, op, u8
from helpers.text_models import cases_in, counting_model, open_model, text_model
from ml_dtypes import float4_e2m1fn, int2, int4, uint4
from onnx import numpy_helper

import abele
from abele.compiler.pipeline import passes_for
from abele.frontend.mlir.printer import print_module
from abele.frontend.onnx.files.protos import subgraphs_of
from abele.frontend.onnx.shapes_option import parse_shapes
from abele.frontend.opening import open_source
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.support.dims import Undecided, is_static, symbol

LIT = Path(__file__).parents[2] / "lit"

OPTIONS = [
    {},
    {},
    {"fuse": False},
    {"precision": "bf16"},
    {"micro_batches": 2, "batch_method": "loop"},
    {"phases": 2, "io_tiles": 1, "weights": abele.Location(remote=True)},
    {"target": "ipu-mk2"},
]

_CONTROL_FLOW = [
    """y, all = Loop(9, , h) <body = b (int64 i, bool go, float[2] s) => (bool more, t, row) {
        t = Mul(s, 1.5); row = Neg(t); sum = ReduceSum<keepdims = 0>(t);
        more = Less(sum, 9.0) }>""",
    """N = Shape<end = 1>(x); n = Squeeze(N);
    y, all = Loop(n, , h) <body = b (int64 i, bool go, float[2] s) => (bool go, t, row) {
        given = Gather(x, i); t = Add(s, given); row = Tanh(t) }>""",
    """y = Loop(3, , h) <body = b (int64 i, bool go, float[n] s) => (bool go, t) {
        t = Concat<axis = 0>(s, h) }>""",
    """y, all = Scan(h, x) <num_scan_inputs = 1, scan_input_directions = [1],
        body = b (float[2] s, float[2] given) => (t, row) { t = Add(s, given); row = Neg(t) }>""",
    """size = Size(x); c = Greater(size, 2); y = If(c) <
        then_branch = t () => (a) { a = Reshape(x, [-1, 4]) },
        else_branch = e () => (b) { b = Neg(x) }>""",
    """sum = ReduceSum<keepdims = 0>(x); c = Greater(sum, 0.0); y = If(c) <
        then_branch = t () => (a) { a = Concat<axis = 0>(h, h) },
        else_branch = e () => (b) { b = Neg(h) }>""",
    """s = SplitToSequence<keepdims = 0>(h); t = SequenceInsert(s, 1.0);
    y = ConcatFromSequence<axis = 0, new_axis = 1>(t)""",
]


@cache
def standard_models():
    """Two small node cases of each op. Their small integer inputs become initializers."""
    models = {}
    for _, case in sorted(node_cases().items()):
        graph, (inputs, _) = case.model.graph, case.data_sets[0]
        is_small = all(isinstance(x, np.ndarray | np.generic) and x.size < 2000 for x in inputs)
        if not is_small or any(np.asarray(x).dtype.kind not in "biuf" for x in inputs):
            continue
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        for info, x in list(zip(model.graph.input, inputs, strict=True))[1:]:
            if x.size <= 8:
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), info.name))
                model.graph.input.remove(info)
        if len(graph.node) == 1 or any(map(subgraphs_of, graph.node)):
            models.setdefault(graph.node[-1].op_type, []).append(model)
    return [model for group in models.values() for model in (group[0], group[-1])]


@cache
def contrib_models():
    return [contrib_cases.single(kind, x, **rest)[0] for kind, x, rest in contrib_cases.CASES]


@cache
def quantized_models():
    """Narrow weights in products, tables and convolutions, as contrib ops and in the QDQ form."""
    models, x, ids = [], {"x": noise(3, 64)}, {"i": i64([4, 0])}

    def add(nodes, inputs, **weights):
        models.append(model_of(nodes, inputs, opset=25, **weights))
        models[-1].opset_import.add(domain="com.microsoft", version=1)

    for bits, level in ((2, 0), (4, 0), (4, 4), (8, 4)):
        sizes = {"K": 64, "N": 8, "bits": bits, "block_size": 32, "accuracy_level": level}
        node = op("MatMulNBits", "x w s z _ b", domain="com.microsoft", **sizes)
        add([node], x, w=u8(8, 2, 4 * bits), s=noise(16), z=u8(8, -(-bits // 4)), b=noise(8))
    tied = [op("DequantizeLinear", "w s", "d", axis=1, block_size=32), op("Gather", "d i", "e")]
    tied += [op("Transpose", "d", "t"), op("MatMul", "e t")]
    add(tied, ids, w=u8(48, 64).view(np.int8), s=noise(48, 2))
    for dtype in (int2, int4, uint4, float4_e2m1fn, np.int8, np.uint8):
        w, z = (np.float32(u8(*shape) % 2).astype(dtype) for shape in ((64, 32), (2, 32)))
        weight = op("DequantizeLinear", "w s z", "d", axis=0, block_size=32)
        add([weight, op("MatMul", "x d")], x, w=w, s=noise(2, 32), z=z)
        add([weight, op("Gather", "d i")], ids, w=w, s=noise(2, 32), z=z)
        if dtype in (int4, uint4, np.uint8):
            table = op("GatherBlockQuantized", "w i s z", domain="com.microsoft", block_size=16)
            add([table], ids, w=w, s=noise(64, 2), z=w[:, :2].copy())
    for kind, data, w in (("Conv", (1, 4, 5, 5), (6, 4, 3, 3)), ("Gemm", (2, 6), (6, 6))):
        nodes = [op("QuantizeLinear", "x s z", "q"), op("DequantizeLinear", "q s z", "a")]
        nodes += [
            op("DequantizeLinear", "w t p", "k", axis=int(kind == "Gemm")),
            op(kind, "a k b", "c"),
        ]
        nodes += [op("QuantizeLinear", "c s z", "r"), op("DequantizeLinear", "r s z")]
        scales = {
            "s": f32(0.03),
            "z": np.asarray(np.uint8(99)),
            "t": abs(noise(6)),
            "p": np.int8([0] * 6),
        }
        add(nodes, {"x": noise(*data)}, w=u8(*w).view(np.int8), b=noise(6), **scales)
    return models


@cache
def open_size_models():
    """Models whose sizes are left open, or follow from their data."""
    models = [open_models.transformer(), open_models.residual()]
    for case in cases_in("open_sizes.txt"):
        text, body = case.split(" | ")
        model = open_model(shapes := parse_shapes(text.replace(":]", ":48]")), body)
        for input, shape in zip(model.graph.input, shapes.values(), strict=True):
            for dim, size in zip(input.type.tensor_type.shape.dim, shape, strict=True):
                if is_static([size]):
                    dim.dim_value = size
                elif size.symbol:
                    dim.dim_param = size.symbol.name
        models.append(model)
    return models + [counting_model(case) for case in cases_in("sizes_from_data.txt")]


@cache
def control_models():
    return [text_model("float[n, 2] x, float[2] h", body) for body in _CONTROL_FLOW]


@cache
def decoder_models():
    styles = [{}, {"style": "torch"}, {"style": "genai", "head_size": 16, "window": 4}]
    styles += [
        {"embedding": "alibi", "positions": "sum"},
        {"embedding": "learned", "soft_cap": 2.0},
    ]
    return [Tiny(272, layers=1, **style).model() for style in styles]


FAMILIES = {
    "ONNX ops": standard_models,
    "ONNX contrib ops": contrib_models,
    "ONNX quantised": quantized_models,
    "ONNX open sizes": open_size_models,
    "ONNX control flow": control_models,
    "ONNX decoders": decoder_models,
}


def _request(source, options, trains):
    """The request for a decoder's program, or else for one whose named sizes stay open."""
    if any(info.name.startswith("past") for info in source.signature.inputs):
        return request_for(source, **options)
    shapes = {
        info.name: tuple(n if type(n) is int else symbol(n or "n", 4, 8) for n in info.shape or ())
        for info in source.signature.inputs
    }
    training = TrainingSpec("mse", abele.AdamW()) if trains else None
    return CompileRequest(shapes, abele.Options(**options), training)


class Compilation(NamedTuple):
    """A model of a family, the index of its options, and whether it is compiled to train."""

    family: str
    number: int
    options: int = 0
    trains: bool = False

    def save(self):
        onnx.save(FAMILIES[self.family]()[self.number], path := Path("seed.onnx").absolute())
        return path


@cache
def printed_ir(compilation):
    """A model's IR after each pass that changes it, up to one that refuses it, by op.

    `SEED` stands for the path of the model's file.
    """
    texts, path = [], compilation.save()
    with suppress(abele.Error, Undecided):
        source = open_source(path)
        request = _request(source, OPTIONS[compilation.options], compilation.trains)
        first, *rest = passes_for(source, request)
        texts.append(print_module(module := source.transformed([first])))
        for item in rest:
            texts.append(print_module(source.apply(module, [item])))
    return by_op({x.partition("\n")[2]: x.replace(str(path), "SEED") for x in texts}.values())


@cache
def kernel_compilations():
    """For each op, a compilation that has it, among some that lead to the less usual kernels."""
    kinds = [model.graph.node[-1].op_type for model in standard_models()]
    unusual = "NonMaxSuppression", "NonZero", "DynamicQuantizeLinear", "Bernoulli"
    compilations = [
        *(Compilation("ONNX ops", kinds.index(kind)) for kind in unusual),
        *(Compilation("ONNX quantised", number) for number in (1, 2, 4, -2)),
        *(Compilation("ONNX control flow", number) for number in (0, 4)),
        *(Compilation("ONNX open sizes", 0, trains=trains) for trains in (False, True)),
        Compilation("ONNX contrib ops", 0),
        Compilation("ONNX decoders", 0),
    ]
    return {name: each for each in compilations[::-1] for name in printed_ir(each)}


def by_op(texts):
    """The texts that have each op, so that a rare op is damaged as often as a common one."""
    found = {}
    for text in texts:
        for name in set(re.findall(r"(?<![\w#!%@.])(?:graph|tile|exchange|scf)\.\w+", text)):
            found.setdefault(name, []).append(text)
    return found


@cache
def lit_ir():
    """The modules of the lit tests, without their comments."""
    parts = [part for p in sorted(LIT.rglob("*.mlir")) for part in p.read_text().split("// -----")]
    return by_op(re.sub(r"^\s*//.*\n", "", part, flags=re.MULTILINE).strip() for part in parts)
