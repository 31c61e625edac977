"""Mutations of an ONNX model's fields, after which protobuf still parses it."""

import numpy as np
import onnx
from ml_dtypes import bfloat16, int2, int4, uint4
from onnx import AttributeProto, TensorProto, numpy_helper

from abele.frontend.onnx.files.protos import nested, subgraphs_of
from abele.frontend.onnx.microsoft import CONTRIB_OPS
from abele.frontend.onnx.ops import RULES

from .texts import FLOATS, INTEGERS, TEXTS, mutate_bytes

_DTYPES = ["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8", bfloat16, int2, int4, uint4]


def _change_one(values, choices, random):
    at = random.randrange(len(values) + 1)
    if at == len(values):
        values.append(random.choice(choices))
    elif random.random() < 0.15:
        del values[at]
    else:
        values[at] = random.choice(choices)


def _attribute_types(node, opset):
    if (kind := f"{node.domain}.{node.op_type}".lstrip(".")) in CONTRIB_OPS:
        return CONTRIB_OPS[kind][0]._types
    if not onnx.defs.has(node.op_type, opset):
        return {}
    known = onnx.defs.get_schema(node.op_type, opset).attributes
    return {name: int(attribute.type) for name, attribute in known.items()}


def _change_attribute(model, node, random):
    known = _attribute_types(node, model.opset_import[0].version)
    absent = sorted(set(known) - {attribute.name for attribute in node.attribute})
    if absent and (not node.attribute or random.random() < 0.4):
        name = random.choice(absent)
        node.attribute.add(name=name, type=known[name])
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
        if random.random() < 0.3 and array.ndim:
            shape = list(array.shape)
            _change_one(shape, [0, 1, 2, *(n + 1 for n in shape), *shape], random)
            array = np.resize(array, shape)
        elif random.random() < 0.3 or not array.size:
            array = np.resize(array, [random.randrange(4) for _ in range(random.randrange(3))])
        elif random.random() < 0.2:
            array = array.astype("f8").astype(random.choice(_DTYPES))
        else:
            number = np.array(random.choice(FLOATS if array.dtype.kind == "f" else INTEGERS))
            array.flat[random.randrange(array.size)] = number.astype(array.dtype)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _change_input(value, random):
    type = value.type.tensor_type
    if random.random() < 0.3:
        type.elem_type = random.choice(TensorProto.DataType.values())
        return
    sizes = [dimension.dim_param or dimension.dim_value for dimension in type.shape.dim]
    names = ["n", "m", "n + 1", "2*n", random.choice(TEXTS)]
    _change_one(sizes, random.choice([INTEGERS, INTEGERS, names]), random)
    del type.shape.dim[:]
    for size in sizes:
        type.shape.dim.add(**{"dim_param" if isinstance(size, str) else "dim_value": size})


def mutate_model(model, random):
    """A copy with other numbers, types or wiring."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for _ in range(random.choice([1, 1, 2, 3])):
        nodes = list(nested(model.graph.node))
        graph = random.choice([model.graph, *(g for node in nodes for g in subgraphs_of(node))])
        names = [x.name for x in (*graph.input, *graph.initializer)] + ["", random.choice(TEXTS)]
        names += [name for node in nodes for name in node.output]
        node = random.choice([*nodes, nodes[-1]])
        match random.randrange(12):
            case 0:
                kind = random.choice(sorted(CONTRIB_OPS if node.domain else RULES))
                node.domain, _, node.op_type = kind.rpartition(".")
            case 1:
                _change_one(node.input, names, random)
            case 2:
                _change_one(node.output, names, random)
            case 3:
                model.opset_import[0].version = random.randrange(32)
            case 4 | 5 if graph.input:
                _change_input(random.choice(graph.input), random)
            case 6 | 7 | 8 if graph.initializer:
                _change_tensor(random.choice(graph.initializer), random)
            case _:
                _change_attribute(model, node, random)
    return model
