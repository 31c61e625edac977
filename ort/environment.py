"""The functions of onnxruntime's module: its providers, its version and its global settings."""

import operator
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from ..support.checks import MAX_INTEGER

API_VERSION = "1.32.0"
"""The release of onnxruntime whose interface this is. Clients compare it with what they need."""

CPU = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, object]]]
ProviderOptions = Sequence[Mapping[str, object]]


@dataclass
class _Environment:
    """The settings that all sessions of a process share."""

    threads: int = 0
    """The threads of each session that has `use_per_session_threads` off."""

    seed: int = 0


ENVIRONMENT = _Environment()


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return API_VERSION


def get_build_info() -> str:
    return f"abele {version('abele')}, with the interface of onnxruntime {API_VERSION}"


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    ENVIRONMENT.threads = intra_op_num_threads


def set_seed(seed: int, /) -> None:
    """Sets the seed of the random ops, for the sessions that are opened afterwards."""
    ENVIRONMENT.seed = operator.index(seed) & MAX_INTEGER


def set_default_logger_severity(level: int, /) -> None:
    """Checks the level. abele keeps no log, and warns through `warnings`."""
    if not 0 <= level <= 4:
        raise RuntimeError(f"the severity must be from 0 (verbose) to 4 (fatal), got {level}")


def set_default_logger_verbosity(level: int, /) -> None:
    """Has no effect, as abele keeps no log."""


def disable_telemetry_events() -> None:
    """Has no effect, as abele sends no telemetry."""


enable_telemetry_events = disable_telemetry_events


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect, as abele needs none of those libraries."""


def check_providers(providers: Providers | None, options: ProviderOptions | None) -> None:
    """Refuses a malformed list, and warns of each provider that the CPU stands in for."""
    if providers is None:
        return
    if not hasattr(providers, "__getitem__"):
        raise ValueError(f"providers must be a list, got {type(providers).__name__}")
    given = [providers] if isinstance(providers, str) else providers
    if options is not None and len(options) != len(given):
        raise ValueError("providers and provider_options must have the same length")
    for provider in given:
        match provider:
            case str(name):
                pass
            case (str(name), {}) if options is None:
                pass
            case _:
                raise ValueError(
                    f"a provider is a name or, without provider_options, a pair of a name and a "
                    f"dict; got {provider!r}"
                )
        if name != CPU:
            warnings.warn(f"abele has no provider {name!r}, and uses {CPU}", stacklevel=3)
