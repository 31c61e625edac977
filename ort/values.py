"""`OrtValue`, a tensor in the host's memory, and the element types by ONNX's numbers."""

import ctypes
from collections.abc import Sequence
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ..support.dtypes import DTYPES, Array, DType
from ..support.messages import shape_text

ELEMENT_TYPES: dict[str, tuple[int, DType]] = {
    "tensor(float)": (1, DTYPES["f32"]),
    "tensor(uint8)": (2, DTYPES["ui8"]),
    "tensor(int8)": (3, DTYPES["i8"]),
    "tensor(uint16)": (4, DTYPES["ui16"]),
    "tensor(int16)": (5, DTYPES["i16"]),
    "tensor(int32)": (6, DTYPES["i32"]),
    "tensor(int64)": (7, DTYPES["i64"]),
    "tensor(bool)": (9, DTYPES["i1"]),
    "tensor(float16)": (10, DTYPES["f16"]),
    "tensor(double)": (11, DTYPES["f64"]),
    "tensor(uint32)": (12, DTYPES["ui32"]),
    "tensor(uint64)": (13, DTYPES["ui64"]),
    "tensor(bfloat16)": (16, DTYPES["bf16"]),
}
"""The number and the dtype of each of ONNX's types. The `onnx` package is too slow to import."""

_BY_NUMBER = dict(ELEMENT_TYPES.values())
_NAMES = {dtype: name for name, (_, dtype) in ELEMENT_TYPES.items()}

ElementType = int | DTypeLike


def dtype_of(element_type: ElementType) -> DType:
    """The dtype for one of ONNX's numbers, or for a type of NumPy's."""
    is_number = isinstance(element_type, int)
    dtype = _BY_NUMBER.get(element_type) if is_number else np.dtype(element_type)
    if dtype is None or dtype not in _NAMES:
        raise RuntimeError(f"abele has no element type {element_type}")
    return dtype


def check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise RuntimeError(f"abele runs on the device 'cpu', not on {device_type!r}")


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if any(size < 0 for size in shape):
        raise RuntimeError(f"the shape {shape_text(tuple(shape))} has a negative size")
    return tuple(shape)


def array_at(address: int, element_type: ElementType, shape: Sequence[int]) -> Array:
    """A view of memory that the caller owns, and keeps alive."""
    dtype, shape = dtype_of(element_type), _checked_shape(shape)
    if not (size := prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if address <= 0:
        raise RuntimeError(f"{address} is not the address of a buffer")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))


class OrtDevice:
    """The device of a tensor, which is the CPU."""

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        check_device(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    device_type = device_vendor_id = device_mem_type = device_id


class OrtValue:
    """A dense tensor, which shares its memory with a NumPy array.

    One without an array stands for a bound output that no run has made yet.
    """

    def __init__(self, array: Array | None):
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: object, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """A view of the array, or a copy if its elements are not in row-major order."""
        check_device(device_type)
        if not issubclass(type(numpy_obj), np.ndarray):
            raise RuntimeError(f"expected a NumPy array, got {type(numpy_obj).__name__}")
        array = np.asarray(numpy_obj)
        return cls(np.asarray(array, dtype_of(array.dtype.newbyteorder("=")), order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """A view of the array's bits as elements of another type, such as bfloat16."""
        if (dtype := dtype_of(onnx_element_type)).itemsize != data.itemsize:
            raise RuntimeError(f"the elements of {data.dtype} and {dtype} differ in size")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: object = None,
    ) -> Self:
        check_device(device_type)
        return cls(np.zeros(_checked_shape(shape), dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        if self._array is None:
            raise RuntimeError("the output has no value yet; call run_with_iobinding first")
        return self._array

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Overwrites the elements with as many others of their type."""
        array, new = self.numpy(), np.asarray(data)
        if (new.size, new.dtype) != (array.size, array.dtype):
            raise RuntimeError(
                f"the OrtValue has {array.size} elements of {array.dtype}, "
                f"got {new.size} of {new.dtype}"
            )
        array[...] = new.reshape(array.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return _NAMES[self.numpy().dtype]

    def element_type(self) -> int:
        return ELEMENT_TYPES[self.data_type()][0]

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._array is not None

    is_tensor = has_value

    def is_sparse_tensor(self) -> bool:
        return False

    is_tensor_sequence = is_sparse_tensor

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> object:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()
