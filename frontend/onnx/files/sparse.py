"""Sparse initializers and constants, which become dense ones as a model is read."""

from math import prod

import numpy as np
from onnx import GraphProto, SparseTensorProto, TensorProto, helper, numpy_helper

from ....support.errors import ModelError, UnsupportedError
from .protos import graphs_in, nested, op_type_of
from .weights import ELEMENT_TYPES

_MOST_BYTES = 1 << 30
"""The limit on a model's sparse tensors once they are dense. The skeleton holds them."""


def densify(graph: GraphProto) -> None:
    """Replaces each sparse tensor of a graph and its subgraphs."""
    nodes, graphs = nested(graph.node), graphs_in(graph)
    constants = (a for node in nodes if op_type_of(node) == "Constant" for a in node.attribute)
    attributes = [a for a in constants if a.name == "sparse_value"]
    tensors = [x for each in graphs for x in each.sparse_initializer]
    tensors += [attribute.sparse_tensor for attribute in attributes]
    if sum(map(_dense_bytes, tensors)) > _MOST_BYTES:
        raise UnsupportedError("its sparse tensors stand for over 1 GiB; store them densely")
    for each in graphs:
        each.initializer.extend(map(_dense, each.sparse_initializer))
        each.ClearField("sparse_initializer")
    for attribute in attributes:
        attribute.CopyFrom(helper.make_attribute("value", _dense(attribute.sparse_tensor)))


def _dense_bytes(sparse: SparseTensorProto) -> int:
    dtype = ELEMENT_TYPES.get(sparse.values.data_type)
    return 0 if dtype is None else abs(prod(sparse.dims)) * dtype.itemsize


def _dense(sparse: SparseTensorProto) -> TensorProto:
    """The dense tensor. One of an unsupported type has no elements, and fails when it is used."""
    name, shape, code = sparse.values.name, tuple(sparse.dims), sparse.values.data_type
    if code not in ELEMENT_TYPES:
        return TensorProto(name=name, dims=shape, data_type=code)
    if TensorProto.EXTERNAL in (sparse.values.data_location, sparse.indices.data_location):
        raise UnsupportedError(f"sparse tensor {name!r} has external data; store it densely")
    try:
        dense, values = np.zeros(shape, ELEMENT_TYPES[code]), numpy_helper.to_array(sparse.values)
        if values.size:
            # An index is either a position among all the elements, or a row of coordinates.
            indices = numpy_helper.to_array(sparse.indices).reshape(values.size, -1)
            axes = shape if indices.shape[1] > 1 else (dense.size,)
            dense.reshape(-1)[np.ravel_multi_index(tuple(indices.T), axes)] = values
    except (KeyError, TypeError, ValueError):
        raise ModelError(
            f"sparse tensor {name!r}: its values and indices do not fit its shape {list(shape)}"
        ) from None
    return numpy_helper.from_array(dense, name)
