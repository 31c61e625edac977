"""abele compiles ONNX models for CPUs, runs them and trains them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .frontend.builder import Builder, ops
    from .protocol.lora import LoRA
    from .protocol.optimizers import SGD, Adam, AdamW, Lamb
    from .protocol.options import Options
    from .session import backend
    from .session.generation.session import GenerationSession
    from .session.inference import InferenceSession
    from .session.training.session import TrainingSession
    from .support.conventions.location import Location
    from .support.errors import (
        AmbiguityError,
        BudgetError,
        Error,
        InputError,
        ModelError,
        OptionError,
        UnsupportedError,
    )
else:
    # Names load on first use, so that a command pays only for the libraries that it needs.
    _HOMES = {
        "Adam": ".protocol.optimizers",
        "AdamW": ".protocol.optimizers",
        "AmbiguityError": ".support.errors",
        "BudgetError": ".support.errors",
        "Builder": ".frontend.builder",
        "Error": ".support.errors",
        "GenerationSession": ".session.generation.session",
        "InferenceSession": ".session.inference",
        "InputError": ".support.errors",
        "Lamb": ".protocol.optimizers",
        "LoRA": ".protocol.lora",
        "Location": ".support.conventions.location",
        "ModelError": ".support.errors",
        "OptionError": ".support.errors",
        "Options": ".protocol.options",
        "SGD": ".protocol.optimizers",
        "TrainingSession": ".session.training.session",
        "UnsupportedError": ".support.errors",
        "ops": ".frontend.builder",
    }

    def __getattr__(name: str) -> object:
        if name == "backend":
            return import_module(".session.backend", __name__)
        if name == "onnxruntime":
            return import_module(".onnxruntime", __name__)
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
    "GenerationSession",
    "InferenceSession",
    "InputError",
    "Lamb",
    "LoRA",
    "Location",
    "ModelError",
    "OptionError",
    "Options",
    "TrainingSession",
    "UnsupportedError",
    "backend",
    "ops",
]
