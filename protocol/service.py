"""The calls that a session makes to the compiler."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from ..runtime.executable import Variable
from ..support.conventions.lora import AdaptedLayer
from ..support.conventions.torch_names import ExportedParameter
from ..support.files.safetensors import HeaderEntry
from .model_files import ModelLayout
from .options import Options
from .request import CompileRequest
from .results import (
    Attempts,
    BatchingInfo,
    Compilation,
    LeastCapacity,
    ModelInfo,
    ScheduledOp,
    TrainingInfo,
)
from .signature import Declarations


class CompilerService(ABC):
    """The compiler of one model. Arguments and answers are plain data, so it can be a child."""

    @abstractmethod
    def describe(self, check_support: bool) -> ModelInfo:
        """The model's signature and files. `check_support` refuses one that has unsupported ops."""

    @abstractmethod
    def declarations(self) -> Declarations:
        """An ONNX model's metadata, and its inputs and outputs to the letter."""

    @abstractmethod
    def ignored_options(self, options: Options) -> list[str]:
        """The options that have no effect, as the model is IR that is past their passes."""

    @abstractmethod
    def compile(self, request: CompileRequest, simulate: bool = False) -> Compilation:
        """The program, with a job for each kernel that the cache lacks. Raises `DoesNotFit`."""

    @abstractmethod
    def attempt(self, request: CompileRequest, simulate: bool = False) -> Attempts:
        """Compiles open sizes, and starts again on narrower ones after each undecided question."""

    @abstractmethod
    def least_capacity(self, request: CompileRequest) -> LeastCapacity:
        """The memory that the program needs, from planning it for the request's budget."""

    @abstractmethod
    def expected_bytes(self, request: CompileRequest) -> int:
        """An estimate of the capacity that `compile` needs, from the first passes alone."""

    @abstractmethod
    def training_info(self, request: CompileRequest, guess_shapes: bool) -> TrainingInfo | None:
        """The state that would train, or None if the model takes none of the guessed shapes."""

    @abstractmethod
    def batching_info(self, request: CompileRequest, batched: Sequence[str]) -> BatchingInfo:
        """The outputs that mix or lose the rows on the first axis of the inputs `batched`."""

    @abstractmethod
    def pipeline_text(self, request: CompileRequest) -> str:
        """The passes that `compile` applies, as `abele-opt -p` takes them."""

    @abstractmethod
    def ir(self, request: CompileRequest, after: str | None) -> str:
        """The IR after the named pass, or after all of them."""

    @abstractmethod
    def schedule(self, request: CompileRequest) -> list[ScheduledOp]:
        """The main function's ops in order, just before lowering."""

    @abstractmethod
    def weights(self) -> dict[str, Variable]:
        """Each weight, with where its initial value lies."""

    @abstractmethod
    def graph_text(self) -> str:
        """A text that is the same for two models just if they compute alike from equal weights."""

    @abstractmethod
    def export(self, new: Mapping[str, int], branches: Sequence[AdaptedLayer] = ()) -> ModelLayout:
        """The model as ONNX, with a gap of so many bytes for each of the `new` weights.

        The layers in `branches` get their low-rank branches as nodes, whose factors are new.
        """

    @abstractmethod
    def parameters(self) -> dict[str, ExportedParameter]:
        """The weight of each parameter of the PyTorch module that the model was exported from."""

    @abstractmethod
    def relinked(self, file: str, entries: Mapping[str, HeaderEntry]) -> bytes:
        """The ONNX file, with these weights in the safetensors file of that name."""
