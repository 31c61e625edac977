"""abele compiles ONNX models for CPUs, runs them and trains them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .frontend import backend
    from .frontend.builder import Builder, ops
    from .frontend.options import Options
    from .frontend.session import InferenceSession
    from .frontend.training.optimizers import SGD, Adam, AdamW, Lamb
    from .frontend.training.session import TrainingSession
    from .support.errors import (
        AmbiguityError,
        BudgetError,
        Error,
        InputError,
        ModelError,
        OptionError,
        UnsupportedError,
    )
    from .support.location import Location
else:
    # Names load on first use, so that a command pays only for the libraries that it needs.
    _HOMES = {
        "Adam": ".frontend.training.optimizers",
        "AdamW": ".frontend.training.optimizers",
        "AmbiguityError": ".support.errors",
        "BudgetError": ".support.errors",
        "Builder": ".frontend.builder",
        "Error": ".support.errors",
        "InferenceSession": ".frontend.session",
        "InputError": ".support.errors",
        "Lamb": ".frontend.training.optimizers",
        "Location": ".support.location",
        "ModelError": ".support.errors",
        "OptionError": ".support.errors",
        "Options": ".frontend.options",
        "SGD": ".frontend.training.optimizers",
        "TrainingSession": ".frontend.training.session",
        "UnsupportedError": ".support.errors",
        "ops": ".frontend.builder",
    }

    def __getattr__(name: str) -> object:
        if name == "backend":
            return import_module(".frontend.backend", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "AmbiguityError",
    "BudgetError",
    "Builder",
    "Error",
    "InferenceSession",
    "InputError",
    "Lamb",
    "Location",
    "ModelError",
    "OptionError",
    "Options",
    "TrainingSession",
    "UnsupportedError",
    "backend",
    "ops",
]
