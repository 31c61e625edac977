"""`Builder`: a program's inputs, state and outputs, and the contexts for its ops."""

from contextlib import AbstractContextManager
from dataclasses import replace
from operator import index

from numpy.typing import ArrayLike, DTypeLike
from xdsl.dialects.builtin import UnitAttr

from ...dialects import exchange, graph
from ...dialects.exchange import transfers
from ...dialects.graph.marks import DECLARED
from ...dialects.module import MAIN
from ...dialects.types import tensor_type
from .arguments import Ints, array_of, element_type, integers_of, is_boolean
from .blame import blamed
from .remote import RemoteBuffer
from .tensor import Tensor, first_tensor, value_of
from .trace import Trace


class Builder:
    """Builds a program op by op, with the functions of `abele.ops` and Python's operators.

    A session takes a builder in place of a model, and runs what has been built up to then. There is
    no global state: each tensor knows its builder. `str(builder)` gives the IR.
    """

    def __init__(self) -> None:
        self.trace = Trace()
        self._outputs: set[str] = set()

    @blamed
    def input(self, name: str, shape: Ints, dtype: DTypeLike = "float32") -> Tensor:
        """Declares an input, which each run is given.

        A write to it does not reach the caller's array.
        """
        type = tensor_type(integers_of(shape), element_type(dtype))
        self.trace.claim(_checked(name))
        return Tensor(self.trace, self.trace.at_top(exchange.HostLoadOp(name, type)))

    @blamed
    def variable(self, name: str, value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        """Declares state that starts as a copy of `value`. What a run writes, the next one sees."""
        array = array_of(value, dtype)
        self.trace.claim(_checked(name))
        variable = self.trace.declare(name, array)
        variable.attributes[DECLARED] = UnitAttr()
        return Tensor(self.trace, self.trace.at_top(graph.BorrowOp(variable)))

    @blamed
    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        """A tensor that holds a copy of `value`, and is neither written nor trained."""
        return Tensor(self.trace, self.trace.constant(array_of(value, dtype)), "a constant")

    @blamed
    def remote_buffer(
        self, name: str, shape: Ints, dtype: DTypeLike = "float32", rows: int = 1
    ) -> RemoteBuffer:
        """Declares space on disk for `rows` tensors. What a run stores, the next one can load."""
        type = tensor_type(integers_of(shape), element_type(dtype))
        buffer = transfers.BufferOp(_checked(name), index(rows), type)
        buffer.verify_()
        if name == MAIN:
            raise ValueError(f"the name {name!r} is taken; choose another")
        self.trace.claim(name)
        self.trace.library.body.block.add_op(buffer)
        return RemoteBuffer(self.trace, buffer)

    @blamed
    def output(self, name: str, tensor: Tensor) -> None:
        """Declares an output: what the tensor holds at this point of the program."""
        if _checked(name) in self._outputs:
            raise ValueError(f"there is an output {name!r} already; choose another name")
        if first_tensor(tensor).trace is not self.trace:
            raise ValueError("the tensor belongs to another builder")
        if self.trace.is_in_function:
            raise ValueError("a function cannot have outputs; return the tensor instead")
        self.trace.emit.builder.insert(exchange.HostStoreOp(name, value_of(tensor)))
        self._outputs.add(name)

    @blamed
    def in_sequence(self, enabled: bool = True) -> AbstractContextManager[None]:
        """A context whose ops take effect in the order in which they are written.

        That orders them neither against ops outside nor against those of another `with`. Within a
        sequence, the ops under `in_sequence(False)` form one step, and have no order among
        themselves.
        """
        if not is_boolean(enabled):
            raise TypeError(f"the argument must be True or False, got {enabled!r}")
        return self.trace.in_sequence(bool(enabled))

    @blamed
    def placed(
        self, *, phase: int | None = None, device: int | None = None
    ) -> AbstractContextManager[None]:
        """A context whose ops run in this phase and on this device.

        None keeps an outer `with`'s.
        """
        given = {"phase": phase, "device": device}
        parts = {name: index(number) for name, number in given.items() if number is not None}
        for name, number in parts.items():
            if number < 0:
                raise ValueError(f"the {name} must not be negative, got {number}")
        return self.trace.placed(replace(self.trace.placement, **parts))

    def __str__(self) -> str:
        return str(self.trace.module())


def _checked(name: object) -> str:
    if not isinstance(name, str) or not name:
        given = repr(name) if isinstance(name, str) else type(name).__name__
        raise TypeError(f"the first argument must be a name, got {given}")
    return name
