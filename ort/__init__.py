"""`abele.onnxruntime`: the Python interface of onnxruntime, on abele.

Set as `sys.modules["onnxruntime"]`, it serves that package's clients unchanged. Python then loads
`capi` and `transformers` a second time, under that name. So those two import the rest of this
package by its absolute name, and each class exists once.
"""

from importlib import import_module

from ..protocol.signature import ModelMetadata
from ..session.inference import NodeArg
from .binding import IOBinding
from .environment import (
    API_VERSION,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from .options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from .session import InferenceSession
from .values import OrtDevice, OrtValue

__version__ = API_VERSION

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtDevice",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]


def __getattr__(name: str) -> object:
    # onnxruntime's clients reach `capi` without importing it.
    if name == "capi":
        return import_module(".capi", __name__)
    raise AttributeError(f"abele's module for onnxruntime has no attribute {name!r}")
