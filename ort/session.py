"""onnxruntime's `InferenceSession`, on top of abele's."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from threading import Lock, Thread
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..protocol.model_files import SerializedModel
from ..protocol.options import Options
from ..protocol.signature import Declarations, Dimension, ModelMetadata, TensorInfo
from ..runtime.signal_poll import CANCELLATION
from ..session.inference import NodeArg
from ..session.model import ModelLike
from ..support.dtypes import Array
from ..support.errors import Error, ModelError, UnsupportedError
from ..support.messages import listed, shape_text
from . import errors
from .binding import IOBinding
from .environment import CPU, ENVIRONMENT, ProviderOptions, Providers, check_providers
from .held import HeldFiles
from .lenient import LenientSession
from .options import DATA_FOLDER, RunOptions, SessionOptions, options_of
from .profile import CallTrace
from .values import OrtValue

_T = TypeVar("_T")


class InferenceSession:
    """A model, from its path or its bytes, with the methods and exceptions of onnxruntime's."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: object,
    ):
        """Opens the model. The `kwargs` steer onnxruntime's optimisers, and have no effect."""
        _check_type("the model", path_or_bytes, str, bytes, os.PathLike)
        settings = SessionOptions() if sess_options is None else sess_options
        _check_type("sess_options", settings, SessionOptions)
        check_providers(settings.providers, None)
        check_providers(providers, provider_options)
        # Clients read these five, though onnxruntime marks them private.
        self._model_path: str | None = None
        self._model_bytes: bytes | None = None
        self._sess_options, self._providers = settings, [CPU]
        self._provider_options = {CPU: dict[str, str]()}
        if isinstance(path_or_bytes, bytes):
            self._model_bytes = model = path_or_bytes
        else:
            self._model_path = model = os.fspath(path_or_bytes)
            if not os.path.exists(model):
                raise errors.NoSuchFile(f"cannot read {model}: there is no such file")
        # Clients subclass this class, so its other attributes have mangled names.
        self.__trace = (
            CallTrace(settings.profile_file_prefix) if settings.enable_profiling else None
        )
        try:
            options = options_of(settings, ENVIRONMENT.threads)
            source = _source(model, settings, options)
            self.__session = LenientSession(source, options, ENVIRONMENT.seed)
        except Error as error:
            raise errors.translated(error, is_loading=True) from None
        files = self.__session.movable_files
        self.__held = HeldFiles(files) if files and isinstance(source, str) else None
        self.__reopening = Lock()
        declared = self.__session.declarations
        self.__fixed, sizes = _overrides(declared, settings)
        describe = partial(_node_args, fixed=self.__fixed, sizes=sizes)
        self.__inputs = describe(declared.signature.inputs)
        self.__outputs = describe(declared.signature.outputs)
        self.__overridable = describe(declared.signature.overridable)
        if self.__trace:
            self.__trace.record("session_initialization", self.__trace.start_ns)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them. Inputs are arrays, lists or `OrtValue`s."""
        if run_options is not None:
            _check_type("run_options", run_options, RunOptions)
            run_options.check_not_terminated()
        if isinstance(output_names, str):
            raise TypeError(f"the output names must be a list or None; write [{output_names!r}]")
        if self.__fixed:
            self.__check_fixed(input_feed)
        start = time.time_ns() if self.__trace else 0
        token = CANCELLATION.set(run_options.check_not_terminated) if run_options else None
        try:
            outputs = self.__run(output_names, input_feed)
        except Error as error:
            self.__check_complete(input_feed)
            raise errors.translated(error) from None
        finally:
            if token:
                CANCELLATION.reset(token)
        if self.__trace:
            self.__trace.record("model_run", start)
        return outputs

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return [*map(OrtValue, InferenceSession.run(self, output_names, feed, run_options))]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        callback: Callable[[list[Array], _T, str], object],
        user_data: _T,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`."""
        self.__check_complete(feed := dict(input_feed))

        def work() -> None:
            try:
                outputs, message = InferenceSession.run(self, output_names, feed, run_options), ""
            except (Error, TypeError) as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        Thread(target=work, name="abele-run-async").start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs on the bound inputs and outputs. As in onnxruntime, it fails by `RuntimeError`."""
        if iobinding.session is not self:
            raise ValueError("an IOBinding serves only the session that made it")
        try:
            iobinding.fill(partial(InferenceSession.run, self, run_options=run_options))
        except (Error, ValueError) as error:
            raise RuntimeError(str(error)) from error

    def get_inputs(self) -> list[NodeArg]:
        return self.__inputs

    def get_outputs(self) -> list[NodeArg]:
        return self.__outputs

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self.__overridable

    def get_modelmeta(self) -> ModelMetadata:
        return self.__session.declarations.metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        check_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """Has no effect, as there is one provider."""

    enable_fallback = disable_fallback

    def get_profiling_start_time_ns(self) -> int:
        return self.__trace.start_ns if self.__trace else 0

    def end_profiling(self) -> str:
        """Writes the profile, and gives its path. That is empty if profiling is off."""
        trace, self.__trace = self.__trace, None
        return trace.write() if trace else ""

    def __run(self, names: Sequence[str] | None, feed: Mapping[str, ArrayLike]) -> list[Array]:
        """Runs the model, which is opened again if that fails after its files were removed."""
        session = self.__session
        try:
            return session.run_leniently(names, feed)
        except Error as error:
            # Another thread may have closed the session under this run, to open it again.
            with self.__reopening:
                if (
                    isinstance(error, ModelError)
                    and self.__held
                    and (path := self.__held.relinked())
                ):
                    self.__session = session.reopened(path)
            if self.__session is session:
                raise
        return self.__session.run_leniently(names, feed)

    def __check_complete(self, feed: Mapping[str, ArrayLike]) -> None:
        if missing := [input.name for input in self.__inputs if input.name not in feed]:
            raise ValueError(f"no array was given for the input {listed(missing)}") from None

    def __check_fixed(self, feed: Mapping[str, ArrayLike]) -> None:
        for (name, axis), size in self.__fixed.items():
            if axis < len(shape := np.shape(feed.get(name, 0))) and shape[axis] != size:
                raise errors.InvalidArgument(
                    f"input {name!r} has the shape {shape_text(shape)}, but the session's options "
                    f"fix axis {axis} at {size}"
                )


def _check_type(name: str, value: object, *kinds: type) -> None:
    if not isinstance(value, kinds):
        expected = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{name} must be of type {expected}, got {type(value).__name__}")


def _source(model: str | bytes, settings: SessionOptions, options: Options) -> ModelLike:
    """The model as abele is to open it, with the tensors that the settings supply."""
    supplies = settings.initializers or settings.external_initializers or settings.external_files
    if not (supplies or (isinstance(model, bytes) and settings.entries.get(DATA_FOLDER))):
        return SerializedModel(model) if isinstance(model, bytes) else model
    if options.memory is not None:
        raise UnsupportedError(
            "tensors from the session's options need the whole model in memory, which a budget "
            "does not allow; save them with the model, and give its path"
        )
    from .assembly import assembled

    return assembled(model, settings)


def _overrides(
    declared: Declarations, settings: SessionOptions
) -> tuple[dict[tuple[str, int], int], dict[str, int]]:
    """The sizes that the settings fix: by input and axis, and by the name of the dimension."""
    fixed, sizes = dict[tuple[str, int], int](), dict[str, int]()
    for info in declared.signature.inputs:
        for axis, dimension in enumerate(info.shape or ()):
            denotation = declared.denotations.get((info.name, axis), "").lower()
            stated = [
                dimension,
                settings.sizes_by_denotation.get(denotation),
                settings.sizes_by_name.get(dimension) if isinstance(dimension, str) else None,
            ]
            if len(numbers := {size for size in stated if isinstance(size, int)}) > 1:
                raise errors.InvalidArgument(
                    f"axis {axis} of input {info.name!r} is given the sizes {sorted(numbers)}; "
                    "leave out an override"
                )
            if numbers and not isinstance(dimension, int):
                fixed[info.name, axis] = size = numbers.pop()
                sizes |= {dimension: size} if dimension else {}
    return fixed, sizes


def _node_args(
    infos: Sequence[TensorInfo], fixed: Mapping[tuple[str, int], int], sizes: Mapping[str, int]
) -> list[NodeArg]:
    def shape(info: TensorInfo) -> list[Dimension]:
        named = (sizes.get(d, d) if isinstance(d, str) else d for d in info.shape or ())
        return [fixed.get((info.name, axis), size) for axis, size in enumerate(named)]

    return [replace(NodeArg.of(info), shape=shape(info)) for info in infos]
