"""The remote buffers that a builder hands out."""

from dataclasses import dataclass
from operator import index

from xdsl.ir import SSAValue

from ...dialects.exchange.transfers import BufferOp, LoadOp, StoreOp
from ...dialects.types import dtype_of, shape_of
from .blame import blamed
from .tensor import Tensor, copy_into, first_tensor, index_value, value_of
from .trace import Trace


@dataclass(frozen=True, eq=False, repr=False)
class RemoteBuffer:
    """Rows of tensors on disk, which start as zeros. Loads and stores act in the order written.

    A `row` is a number, or a tensor that holds one.
    """

    _trace: Trace
    _op: BufferOp

    @blamed
    def load(self, row: int | Tensor = 0) -> Tensor:
        """A new tensor with what the row holds."""
        op = LoadOp(self._op, *self._address(row))
        op.verify_()
        return Tensor(self._trace, self._trace.emit.builder.insert(op).result)

    @blamed
    def load_into(self, destination: Tensor, row: int | Tensor = 0) -> Tensor:
        """Writes the row over the destination, and returns the destination."""
        self._check_fits(destination)
        return copy_into(destination, self.load(row))

    @blamed
    def store(self, tensor: Tensor, row: int | Tensor = 0) -> None:
        """Writes what the tensor holds at this point to the row."""
        self._check_fits(tensor)
        op = StoreOp(value_of(tensor), self._op, *self._address(row))
        op.verify_()
        self._trace.emit.builder.insert(op)

    def _own(self, tensor: Tensor) -> Tensor:
        if first_tensor(tensor).trace is not self._trace:
            raise ValueError("the tensor belongs to another builder")
        return tensor

    def _check_fits(self, tensor: Tensor) -> None:
        shape, dtype = shape_of(self._op.type), dtype_of(self._op.type)
        if (self._own(tensor).shape, tensor.dtype) != (shape, dtype):
            raise ValueError(
                f"a row of {self._op.buffer_name!r} is {dtype}{list(shape)}, "
                f"got {tensor.dtype}{list(tensor.shape)}"
            )

    def _address(self, row: int | Tensor) -> tuple[int, SSAValue | None]:
        if isinstance(row, Tensor):
            return 0, index_value(row, self._own(row))
        rows = self._op.rows.value.data
        if not 0 <= index(row) < rows:
            raise ValueError(f"row {row} is out of range: {self._op.buffer_name!r} has {rows}")
        return index(row), None
