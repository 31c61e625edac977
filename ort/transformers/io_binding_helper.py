"""`TypeHelper`: conversions between the element types of ONNX, NumPy and PyTorch."""

from importlib import import_module

import numpy as np
from numpy.typing import DTypeLike

from abele.onnxruntime import InferenceSession, NodeArg
from abele.onnxruntime.values import ELEMENT_TYPES


class TypeHelper:
    """A namespace of conversions. An "ort type" is a name such as `tensor(float)`."""

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        if ort_type not in ELEMENT_TYPES:
            raise ValueError(f"abele has no element type {ort_type}")
        return ELEMENT_TYPES[ort_type][0]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        TypeHelper.ort_type_to_onnx_type(ort_type)
        return bool if ort_type == "tensor(bool)" else ELEMENT_TYPES[ort_type][1].type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> object:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: DTypeLike) -> object:
        # A caller that wants one of PyTorch's types has imported it.
        return getattr(import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: object) -> type:
        for ort_type in ELEMENT_TYPES:
            if TypeHelper.ort_type_to_torch_type(ort_type) == torch_type:
                return TypeHelper.ort_type_to_numpy_type(ort_type)
        raise ValueError(f"abele has no element type {torch_type}")

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_inputs())

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_outputs())

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type]:
        values = (*ort_session.get_inputs(), *ort_session.get_outputs())
        return {value.name: TypeHelper.ort_type_to_numpy_type(value.type) for value in values}


def _type_of(name: str, values: list[NodeArg]) -> str:
    for value in values:
        if value.name == name:
            return value.type
    raise ValueError(f"the model has no {name!r} among {[value.name for value in values]}")
