"""abele as an ONNX backend, which `onnx.backend.test` can drive."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto, numpy_helper
from onnx.backend.base import BackendRep, namedtupledict

from ..protocol.options import Options
from ..support.errors import InputError, UnsupportedError
from ..support.messages import listed
from .inference import InferenceSession
from .model import ModelLike

__all__ = ["prepare", "run_model", "supports_device"]

Input = ArrayLike | TensorProto
Inputs = Sequence[Input] | Mapping[str, Input] | Input


class PreparedModel(BackendRep):
    """A session, with the calling conventions of `onnx.backend`."""

    def __init__(self, session: InferenceSession):
        self._session = session
        self._inputs = [input.name for input in session.get_inputs()]
        self._outputs = namedtupledict("Outputs", [output.name for output in session.get_outputs()])

    def run(self, inputs: Inputs, **_: object) -> tuple[Any, ...]:
        """The outputs, by position or name. Inputs come in the model's order, or by name."""
        feed = {
            name: numpy_helper.to_array(value) if isinstance(value, TensorProto) else value
            for name, value in self._named(inputs).items()
        }
        return self._outputs(*self._session.run(None, feed))  # pyright: ignore[reportCallIssue]

    def _named(self, inputs: Any) -> Mapping[str, Input]:
        if hasattr(inputs, "items"):
            return inputs
        values: list[Any] = [inputs] if _is_tensor(inputs) else list(inputs)
        if len(values) != len(self._inputs):
            raise InputError(
                f"the model takes {len(self._inputs)} input(s), got {len(values)}; "
                f"its inputs are: {listed(self._inputs)}"
            )
        return dict(zip(self._inputs, values, strict=True))


def _is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic | TensorProto | float | int)


def supports_device(device: str) -> bool:
    return device in ("CPU", "CPU:0")


def prepare(
    model: ModelLike, device: str = "CPU", options: Options | None = None, **_: object
) -> PreparedModel:
    """Opens a session. Other keywords, such as the test runner's tolerances, are ignored."""
    if not supports_device(device):
        raise UnsupportedError(f"abele runs on the device 'CPU', not on {device!r}")
    return PreparedModel(InferenceSession(model, options))


def run_model(
    model: ModelLike, inputs: Inputs, device: str = "CPU", **keywords: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **keywords).run(inputs)
