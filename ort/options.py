"""`SessionOptions` and `RunOptions`, and the `abele.Options` that the first stands for."""

import operator
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum, IntEnum
from typing import Any, NoReturn, SupportsIndex

from ..protocol.options import Options
from ..support.errors import OptionError, UnsupportedError
from ..support.messages import suggestion
from . import errors
from .values import OrtValue

_PREFIX = "abele."
DATA_FOLDER = "session.model_external_initializers_file_folder_path"

_ONLY_VALUES = {
    "ep.context_enable": "0",
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "0",
    "optimization.enable_cast_chain_elimination": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.compile_only": "0",
    "session.disable_cpu_ep_fallback": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.load_model_format": "ONNX",
    "session.optimized_model_filepath": "",
    "session.set_denormal_as_zero": "0",
}
"""The config entries that change what onnxruntime gives, and the one value of each that abele has.

Its other entries tune its speed, its memory or its log.
"""


class Enumeration(IntEnum):
    """An enumeration that prints as pybind11's do."""

    def __str__(self) -> str:
        return Enum.__str__(self)


class GraphOptimizationLevel(Enumeration):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(Enumeration):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(Enumeration):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class _Settings:
    """Attributes that keep the types of their defaults, and a table of config entries."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    entries: dict[str, str] = field(default_factory=dict[str, str])

    def __setattr__(self, name: str, value: Any) -> None:
        present: object = getattr(self, name, value)
        kind: type[object] = present.__class__
        if kind in (bool, int) and not isinstance(value, str):
            value = bool(value) if kind is bool else operator.index(value)
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be of type {kind.__name__}, got {value!r}")
        object.__setattr__(self, name, value)

    def _add_entry(self, key: object, value: object) -> None:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"a config entry is a pair of strings, got {key!r} and {value!r}")
        if not key:
            raise RuntimeError("the key of a config entry must not be empty")
        self.entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self.entries:
            raise RuntimeError(f"{type(self).__name__} has no config entry {key!r}")
        return self.entries[key]


@dataclass(slots=True, eq=False)
class RunOptions(_Settings):
    """The settings of one run. Only `terminate` has an effect."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def check_not_terminated(self) -> None:
        if self.terminate:
            raise errors.Fail("the run has ended, because its terminate flag is set")

    def add_active_adapter(self, adapter: object, /) -> NoReturn:
        raise errors.NotImplemented(
            "abele does not read onnxruntime's adapters; feed their tensors as inputs"
        )


@dataclass(slots=True, eq=False)
class SessionOptions(_Settings):
    """The settings of a session, with onnxruntime's defaults."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    use_per_session_threads: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    sizes_by_name: dict[str, int] = field(default_factory=dict[str, int])
    sizes_by_denotation: dict[str, int] = field(default_factory=dict[str, int])
    initializers: dict[str, OrtValue] = field(default_factory=dict[str, OrtValue])
    external_initializers: dict[str, OrtValue] = field(default_factory=dict[str, OrtValue])
    external_files: dict[str, memoryview] = field(default_factory=dict[str, memoryview])
    providers: list[str] = field(default_factory=list[str])

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: SupportsIndex, /) -> None:
        self.sizes_by_name[name] = operator.index(size)

    def add_free_dimension_override_by_denotation(self, name: str, size: SupportsIndex, /) -> None:
        self.sizes_by_denotation[name.lower()] = operator.index(size)

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Replaces an initializer. As in onnxruntime, a model that lacks it is left alone."""
        self.initializers[name] = value

    def add_external_initializers(
        self, names: Sequence[str], values: Sequence[OrtValue], /
    ) -> None:
        self.external_initializers.update(zip(names, values, strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[bytes], lengths: Sequence[int], /
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self.external_files[name] = memoryview(buffer).cast("B")[:length]

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        self.providers.append(name)

    def has_providers(self) -> bool:
        return bool(self.providers)

    def register_custom_ops_library(self, path: str, /) -> NoReturn:
        raise errors.NotImplemented(
            f"abele cannot load the ops of {path}; write them as a plugin, with abele.extend"
        )


def options_of(settings: SessionOptions, shared_threads: int) -> Options:
    """The options of abele that the settings stand for. Refuses those that it cannot honour."""
    if settings.optimized_model_filepath:
        raise UnsupportedError(
            "abele writes no optimised model, and keeps what it compiles in its own cache; "
            "leave optimized_model_filepath empty"
        )
    threads = settings.intra_op_num_threads if settings.use_per_session_threads else shared_threads
    chosen: dict[str, Any] = {"threads": threads if threads > 0 else None}
    known = [_PREFIX + item.name for item in fields(Options)]
    for key, text in settings.entries.items():
        if text != _ONLY_VALUES.get(key, text):
            raise UnsupportedError(
                f"abele cannot honour the config entry {key}={text}; leave it out"
            )
        if key.startswith(_PREFIX):
            if key not in known:
                raise OptionError(f"there is no config entry {key!r}; {suggestion(key, known)}")
            chosen[key.removeprefix(_PREFIX)] = _parsed(text)
    return Options(**chosen)


def _parsed(text: str) -> object:
    """A value in TOML's syntax, in which a string may go without its quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
