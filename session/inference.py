"""`InferenceSession`: runs a model, with the calling conventions of onnxruntime."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from numpy.typing import ArrayLike

from ..protocol.options import Options
from ..protocol.request import CompileRequest
from ..protocol.signature import Dimension, TensorInfo
from ..support.checks import MAX_INTEGER, whole_number
from ..support.dtypes import Array
from ..support.errors import InputError, NeedsElementsError
from ..support.messages import suggestion
from .base import Session, checked_options
from .budget import Budget
from .model import Model, ModelLike
from .programs import ProgramCache

_ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "None": "undefined",
}


@dataclass(frozen=True)
class NodeArg:
    """An input or output of the model. `type` is written as ONNX does: `tensor(float)`."""

    name: str
    shape: list[Dimension]
    type: str

    @classmethod
    def of(cls, info: TensorInfo) -> Self:
        element = _ONNX_TYPE_NAMES.get(str(info.dtype), info.dtype)
        return cls(info.name, list(info.shape or ()), f"tensor({element})")


class InferenceSession(Session):
    """A model, ready to run. One session may be called from several threads.

    `model` is the path of an `.onnx` or `.mlir` file or of a model's folder, a `ModelProto` or a
    `Builder`. A model with fixed shapes is compiled at once. Otherwise each rung of sizes is, when
    it first comes.
    `seed` decides what the random ops draw in each run, but for nodes with a seed of their own.
    """

    _FIRST_CALL = "run"

    def __init__(self, model: ModelLike, options: Options | None = None, *, seed: int = 0):
        options, seed = checked_options(options), whole_number("seed", seed, MAX_INTEGER, least=0)
        opened = Model(model, Budget(options))
        self._output_names = [info.name for info in opened.signature.outputs]
        super().__init__(opened, ProgramCache(opened, CompileRequest(options=options)))
        self._programs.seed(seed)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike]
    ) -> list[Array]:
        """The named outputs, or all of them in the model's order, as new arrays."""
        names = self._checked_outputs(output_names) if output_names else self._output_names
        arrays = self._arrays(input_feed)
        outputs = self._programs.run(arrays)
        return [outputs[name] for name in names]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that `run` needs. Those with an initializer as their default are left out."""
        return [NodeArg.of(info) for info in self._signature.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(info) for info in self._signature.outputs]

    def _prepare(self) -> None:
        super()._prepare()
        with suppress(NeedsElementsError):
            self._programs.check_bounds()

    def _checked_outputs(self, names: Sequence[str]) -> Sequence[str]:
        if isinstance(names, str):
            raise InputError(f"the output names must be a list or None; write [{names!r}]")
        for name in names:
            if name not in self._output_names:
                remedy = suggestion(name, self._output_names)
                raise InputError(f"the model has no output {name!r}; {remedy}")
        return names
