"""Damaged models and IR, and what must hold for each: an exit code and no exception."""

import io
import re
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from math import prod
from pathlib import Path

import numpy as np
import onnx
from helpers.node_cases import node_cases
from helpers.onnx_models import noise
from onnx import AttributeProto, TensorProto, numpy_helper

import abele
from abele.frontend.onnx.files.protos import nested, subgraphs_of
from abele.frontend.onnx.ops import RULES
from abele.session.model import Model
from abele.tools import main as commands
from abele.tools import opt

LIT = Path(__file__).parents[1] / "lit"

INTEGERS = [-2, -1, 0, 0, 1, 1, 2, 3, 5, 7, 33, 1000, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e30, float("inf"), float("nan")]
TEXTS = ["", "x", "\"'\n", "../../x", "%41", "<b>", "{0}", "\0", "é"]
ELEMENTS = ["i1", "i8", "ui8", "i32", "i64", "ui64", "f16", "bf16", "f32", "f64", "index", "i7"]
MOST_INPUT_ELEMENTS = 1 << 16


def mutate_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 4])):
        at, other = random.randrange(len(data) + 1), random.randrange(len(data) + 1)
        size = random.choice([1, 1, 2, 8])
        match random.randrange(6):
            case 0:
                data[at : at + size] = random.randbytes(size)
            case 1:
                data[at : at + 1] = bytes(x ^ 1 << random.randrange(8) for x in data[at : at + 1])
            case 2:
                data[at : at + 1] = bytes([random.choice([0, 1, 0x7F, 0x80, 0xFF])])
            case 3:
                data[at:at] = data[other : other + size]
            case 4:
                del data[at : at + size]
            case _:
                del data[max(at, other) :]
    return bytes(data)


def _change_one(values, choices, random):
    at = random.randrange(len(values) + 1)
    if at == len(values):
        values.append(random.choice(choices))
    elif random.random() < 0.15:
        del values[at]
    else:
        values[at] = random.choice(choices)


def _change_attribute(model, node, random):
    opset = model.opset_import[0].version
    if onnx.defs.has(node.op_type, opset) and (not node.attribute or random.random() < 0.4):
        stated = {attribute.name for attribute in node.attribute}
        known = onnx.defs.get_schema(node.op_type, opset).attributes
        if absent := sorted(set(known) - stated):
            name = random.choice(absent)
            node.attribute.add(name=name, type=int(known[name].type))
    if not node.attribute:
        return
    attribute = random.choice([*node.attribute, node.attribute[-1]])
    match attribute.type:
        case AttributeProto.INT:
            attribute.i = random.choice(INTEGERS)
        case AttributeProto.FLOAT:
            attribute.f = random.choice(FLOATS)
        case AttributeProto.INTS:
            _change_one(attribute.ints, INTEGERS, random)
        case AttributeProto.FLOATS:
            _change_one(attribute.floats, FLOATS, random)
        case AttributeProto.STRING:
            attribute.s = mutate_bytes(attribute.s, random)
        case AttributeProto.TENSOR:
            _change_tensor(attribute.t, random)
        case _:
            attribute.type = random.randrange(15)


def _change_tensor(tensor, random):
    try:
        array = numpy_helper.to_array(tensor).copy()
    except (ValueError, TypeError, KeyError):
        return
    if random.random() < 0.15:
        _change_one(tensor.dims, INTEGERS, random)
        return
    with np.errstate(all="ignore"):
        if random.random() < 0.3 or not array.size:
            array = np.resize(array, [random.randrange(4) for _ in range(random.randrange(3))])
        elif random.random() < 0.2:
            array = array.astype(random.choice(["?", "i1", "i4", "i8", "u8", "f2", "f4", "f8"]))
        else:
            number = np.array(random.choice(FLOATS if array.dtype.kind == "f" else INTEGERS))
            array.flat[random.randrange(array.size)] = number.astype(array.dtype)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _change_input(value, random):
    type = value.type.tensor_type
    if random.random() < 0.3:
        type.elem_type = random.choice(TensorProto.DataType.values()[:17])
        return
    sizes = [dimension.dim_value for dimension in type.shape.dim]
    _change_one(sizes, INTEGERS, random)
    del type.shape.dim[:]
    for size in sizes:
        type.shape.dim.add(dim_value=size)


def mutate_model(model, random):
    """A model that protobuf still parses, with other numbers, types or wiring."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for _ in range(random.choice([1, 1, 2, 3])):
        nodes = list(nested(model.graph.node))
        graph = random.choice([model.graph, *(g for node in nodes for g in subgraphs_of(node))])
        names = [x.name for x in (*graph.input, *graph.initializer)] + ["", random.choice(TEXTS)]
        names += [name for node in nodes for name in node.output]
        node = random.choice(nodes)
        match random.randrange(12):
            case 0:
                node.op_type = random.choice(sorted(RULES))
            case 1:
                _change_one(node.input, names, random)
            case 2:
                _change_one(node.output, names, random)
            case 3:
                model.opset_import[0].version = random.randrange(32)
            case 4 | 5 | 6 if graph.input:
                _change_input(random.choice(graph.input), random)
            case 7 | 8 if graph.initializer:
                _change_tensor(random.choice(graph.initializer), random)
            case _:
                _change_attribute(model, node, random)
    return model


def mutate_ir(text, random):
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        lines = text.split("\n")
        first, second = random.randrange(len(lines)), random.randrange(len(lines))
        match random.randrange(12):
            case 0:
                del lines[first]
            case 1:
                lines.insert(first, lines[second])
            case 2:
                lines[first], lines[second] = lines[second], lines[first]
            case 3:
                lines[first] = mutate_bytes(lines[first].encode(), random).decode(errors="ignore")
            case _:
                lines = [_change_token(text, random)]
        text = "\n".join(lines)
    return text


_NUMBER, _ELEMENT = r"(?:(?<![\w%.^])|(?<=\dx))-?\d+", r"(?:bf|f|ui|i)\d+\b"
_TOKENS = [_NUMBER] * 5 + [_ELEMENT, r"%\w+", r"@[\w.]+", r"\w+\.\w+", r"\b[a-z_]+\b", r'"[^"]*"']


def _change_token(text, random):
    """Changes a token where it stands or, so that types still agree, wherever its context does."""
    pattern = random.choice(_TOKENS)
    if not (found := list(re.finditer(pattern, text))):
        return text
    old, others = random.choice(found), [match[0] for match in found]
    if pattern == _NUMBER:
        others = [*INTEGERS, 2**64, *[int(old[0]) + step for step in (-1, 1, 64)] * 4]
    elif pattern == _ELEMENT:
        others = ELEMENTS
    new = str(random.choice(others))
    types = re.finditer(r"(?:tensor|memref)<[^>]*>", text)
    around = next((type for type in types if type.start() < old.start() < type.end()), None)
    if around and random.random() < 0.7:
        changed = text[around.start() : old.start()] + new + text[old.end() : around.end()]
        return text.replace(around[0], changed)
    return text[: old.start()] + new + text[old.end() :]


@cache
def sound_models():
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
def lit_texts():
    """The modules of the lit tests, without their comments."""
    parts = [part for p in sorted(LIT.rglob("*.mlir")) for part in p.read_text().split("// -----")]
    texts = [re.sub(r"^\s*//.*\n", "", part, flags=re.MULTILINE).strip() for part in parts]
    return [text for text in texts if text]


def command(main, *arguments):
    """The exit code. A refusal must be one message."""
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())), redirect_stderr(io.StringIO()) as err:
        code = main([str(argument) for argument in arguments])
    said = err.getvalue()
    assert code in (0, 1, 2, 77), said
    assert len(re.findall(r"^abele(?:-opt)?: error: ", said, re.MULTILINE)) == (code != 0), said
    assert len(said) < 4000, said[:4000]
    return code


def inputs_for(path):
    """Arrays that fit the model's inputs, as far as it can be read and they are small."""
    try:
        infos = Model(path).signature.inputs
    except abele.Error:
        return {}
    shapes = {i.name: [n if isinstance(n, int) else 2 for n in i.shape or ()] for i in infos}
    return {
        info.name: np.asarray(abs(noise(*shapes[info.name])), info.dtype)
        for info in infos
        if info.dtype and prod(n or 1 for n in shapes[info.name]) <= MOST_INPUT_ELEMENTS
    }


def try_file(path, runs=True):
    """Gives the file to the commands, and returns the exit code of the last."""
    command(commands.main, "info", path)
    code = command(opt.main, path, *["-t", "numba"] * (not runs))
    if not runs:
        return code
    inputs, output = path.with_name("inputs.npz"), path.with_name("outputs.npz")
    with inputs.open("wb") as file:
        np.savez(file, **{name: x for name, x in inputs_for(path).items() if name != "file"})
    return command(commands.main, "run", path, "--input", inputs, "--output", output)
