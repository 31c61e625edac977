"""abele compiles ONNX models for CPUs, and runs them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .frontend.builder import Builder, ops
    from .frontend.options import Options
    from .frontend.session import InferenceSession
    from .support.errors import (
        AmbiguityError,
        Error,
        InputError,
        ModelError,
        OptionError,
        UnsupportedError,
    )
else:
    # Names load on first use, so that a command pays only for the libraries that it needs.
    _HOMES = {
        "AmbiguityError": ".support.errors",
        "Builder": ".frontend.builder",
        "Error": ".support.errors",
        "InferenceSession": ".frontend.session",
        "InputError": ".support.errors",
        "ModelError": ".support.errors",
        "OptionError": ".support.errors",
        "Options": ".frontend.options",
        "UnsupportedError": ".support.errors",
        "ops": ".frontend.builder",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AmbiguityError",
    "Builder",
    "Error",
    "InferenceSession",
    "InputError",
    "ModelError",
    "OptionError",
    "Options",
    "UnsupportedError",
    "ops",
]
