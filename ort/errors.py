"""onnxruntime's exceptions, and which of them each of abele's errors becomes."""

from ..support.errors import (
    BudgetError,
    Error,
    InputError,
    ModelError,
    NotOnnxError,
    OptionError,
    UnsupportedError,
)


class Fail(Error):
    """A failure that has no class of its own, such as a node whose operands do not fit."""


class InvalidArgument(Error):
    """An input, the name of an output or a setting is wrong."""


class NoSuchFile(Error):
    """The model's file does not exist."""


class InvalidProtobuf(Error):
    """The model's bytes do not parse."""


class InvalidGraph(Error):
    """The model parses, and breaks ONNX's rules."""


class NotImplemented(Error):
    """The model or a setting asks for something that abele lacks."""


class OverBudget(Fail, BudgetError):
    """A `BudgetError` that a client's handlers for `Fail` catch too."""


# Clients name these in their handlers. Nothing in abele corresponds to them.
class DeviceReset(Error): ...


class EngineError(Error): ...


class EPFail(Error): ...


class ModelLoadCanceled(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


class RuntimeException(Error): ...


def translated(error: Error, is_loading: bool = False) -> Error:
    """The exception that onnxruntime has for this kind of error, with abele's message."""
    table: list[tuple[type[Error], type[Error]]] = [
        (BudgetError, OverBudget),
        (InputError, InvalidArgument),
        (OptionError, InvalidArgument),
        (UnsupportedError, NotImplemented),
        (NotOnnxError, InvalidProtobuf),
        (ModelError, InvalidGraph if is_loading else Fail),
    ]
    return next((theirs for ours, theirs in table if isinstance(error, ours)), Fail)(str(error))
