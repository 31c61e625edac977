"""`InferenceSession`: runs a model, with the calling conventions of onnxruntime."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..protocol.feeds import ArrayType, as_array, fixed_shapes, open_inputs
from ..protocol.options import Options
from ..protocol.request import CompileRequest
from ..protocol.results import ScheduledOp
from ..protocol.service import CompilerService
from ..protocol.signature import Dimension, TensorInfo
from ..support.checks import MAX_INTEGER, whole_number
from ..support.dtypes import Array, StaticShape
from ..support.errors import InputError, NeedsElementsError, OptionError
from ..support.messages import suggestion
from ..support.system.files import OWN_DESCRIPTORS, shared_descriptors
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


class Session:
    """What the sessions for inference and for training share."""

    _FIRST_CALL: ClassVar[str]
    """The method that gives the session its shapes."""

    _label_shape: StaticShape = ()
    """The shape that one example's labels are expected to have, until a batch tells."""

    def __init__(self, model: Model, programs: ProgramCache):
        self._model, self._programs = model, programs
        self._signature = model.signature
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    @property
    def compilations(self) -> int:
        """The number of programs that have been compiled, or read from the disk cache."""
        return sum(programs.compilations for programs in self._programs.siblings)

    @property
    def fixed_sizes(self) -> dict[str, str]:
        """The dimensions that a program could not leave open, each with the reason."""
        return {name: why for each in self._programs.siblings for name, why in each.fixed.items()}

    def weight(self, name: str) -> Array:
        """A copy of a weight's present value, in the model's own layout."""
        return self._programs.weight(name)

    def ir(self, after: str | None = None) -> str:
        """The IR after the named pass, or after all of them, of the program last run."""
        text = self._model.ask(CompilerService.ir, self._latest_request(), after)
        # Another process may run the text, and must find this one's copy of a model in memory.
        return text.replace(f'"{OWN_DESCRIPTORS}/', f'"{shared_descriptors()}/')

    def schedule(self) -> list[ScheduledOp]:
        """The main function's ops in order, just before lowering, of the program last run."""
        return self._model.ask(CompilerService.schedule, self._latest_request())

    def close(self) -> None:
        """Stops the worker threads and frees the weights. Leaving a `with` block does so too."""
        self._programs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _arrays(self, input_feed: Mapping[str, ArrayLike]) -> dict[str, Array]:
        if not hasattr(input_feed, "items"):
            given = type(input_feed).__name__
            raise InputError(f"the inputs must be a dict from names to arrays, got {given}")
        return {
            name: value
            if type(value) is np.ndarray and value.dtype.isnative
            else as_array(name, value, self._signature)
            for name, value in input_feed.items()
        }

    def _prepare(self) -> None:
        """Does what needs no inputs, so that a refusal comes at once."""
        if (shapes := fixed_shapes(self._signature)) is not None:
            dtypes = {info.name: np.dtype(info.dtype) for info in self._signature.inputs}
            with suppress(NeedsElementsError):
                types = {name: ArrayType(shapes[name], dtypes[name]) for name in shapes}
                self._programs.specialize(types, self._label_shape).program.make_resident()

    def _latest_request(self) -> CompileRequest:
        if latest := self._programs.latest:
            return self._model.budget.applied(latest.request)
        if (shapes := fixed_shapes(self._signature)) is None:
            raise InputError(
                f"the IR depends on the shape of {open_inputs(self._signature)}; "
                f"call {self._FIRST_CALL} first, and its shapes will be used"
            )
        return self._model.budget.applied(self._programs.request_for(shapes))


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


def checked_options(options: object) -> Options:
    if not isinstance(options, Options | None):
        raise OptionError(f"options must be an abele.Options, got {type(options).__name__}")
    return options or Options()
