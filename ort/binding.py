"""`IOBinding`: a session's inputs and outputs, tied to the caller's buffers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from ..support.dtypes import Array
from ..support.messages import shape_text, suggestion
from .values import ElementType, OrtValue, array_at, check_device

if TYPE_CHECKING:
    from .session import InferenceSession


class IOBinding:
    """The inputs and outputs of later runs. Each run reads and writes the buffers anew."""

    def __init__(self, session: "InferenceSession"):
        self.session = session
        inputs = (*session.get_inputs(), *session.get_overridable_initializers())
        self._input_names = dict.fromkeys(input.name for input in inputs)
        self._inputs: dict[str, ArrayLike] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        """Each bound output's buffer, or None where a run is to allocate one."""
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: ArrayLike) -> None:
        if name not in self._input_names:
            remedy = suggestion(name, self._input_names)
            raise RuntimeError(f"the model has no input {name!r}; {remedy}")
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("a buffer_ptr needs its element_type and its shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """The outputs, in the order in which they were first bound."""
        return [
            buffer or self._results.get(name) or OrtValue(None)
            for name, buffer in self._buffers.items()
        ]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Nothing is in flight between runs, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def fill(self, run: Callable[[list[str], dict[str, ArrayLike]], list[Array]]) -> None:
        """Runs on the inputs, and stores the outputs. If one does not fit, none is written."""
        if not (names := list(self._buffers)):
            raise RuntimeError("no output is bound; call bind_output first")
        results = dict(zip(names, run(names, self._inputs), strict=True))
        targets = {name: value.numpy() for name, value in self._buffers.items() if value}
        for name, target in targets.items():
            if ((result := results[name]).shape, result.dtype) != (target.shape, target.dtype):
                raise RuntimeError(
                    f"output {name!r} is {result.dtype} {shape_text(result.shape)}, but the "
                    f"buffer bound to it is {target.dtype} {shape_text(target.shape)}"
                )
        for name, target in targets.items():
            target[...] = results.pop(name)
        self._results = {name: OrtValue(result) for name, result in results.items()}
