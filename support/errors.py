"""The errors that users see. Each message names the place, the cause and the remedy."""

from collections.abc import Mapping


class Error(Exception):
    """The base of all of abele's errors."""

    exit_code = 1

    def __reduce__(self) -> tuple[object, ...]:
        # Errors cross between processes, whatever their constructors take.
        return _restored, (type(self), self.args), vars(self)


def _restored(kind: type[Error], args: tuple[object, ...]) -> Error:
    return kind.__new__(kind, *args)


class ModelError(Error):
    """A model, its weights or an IR file cannot be read, or breaks its format's rules."""


class NotOnnxError(ModelError):
    """The bytes of a model do not parse as ONNX's protobuf message."""


class UnsupportedError(Error):
    """A valid model uses something that abele does not implement."""


class NeedsElementsError(UnsupportedError):
    """An input's elements decide a shape, and so compiling needs them as well as its type."""

    def __init__(self, message: str, input: str = ""):
        super().__init__(message)
        self.input = input


class TransferError(Error):
    """A tensor could not be moved between memory and its file."""


class InputError(Error):
    """The arrays given do not fit the model."""


class OutOfRange(InputError):
    """An integer that a run has computed lies outside its limits."""

    def __init__(self, label: str, subject: str, value: int, low: int, high: int):
        wanted = f"be {low}" if low == high else f"lie in [{low}, {high}]"
        super().__init__(
            f"{label}: {subject} must {wanted}, got {value}; check the inputs that it comes from"
        )
        self.label, self.value = label, value


class SizeOutOfRange(OutOfRange):
    """A size from data lies outside the range that this program has for its symbol."""

    def __init__(
        self,
        label: str,
        symbol: str,
        value: int,
        ranges: Mapping[str, tuple[int, int]],
        is_repeatable: bool = False,
    ):
        """`ranges` has those of the program's sizes. A repeatable run has changed no state."""
        super().__init__(label, f"the size {symbol!r}", value, *ranges[symbol])
        self.symbol, self.ranges, self.is_repeatable = symbol, ranges, is_repeatable


class SizesDiffer(OutOfRange):
    """Two sizes that a program takes to be equal are not, and one is 1, so they may broadcast."""

    SUBJECT = "the size of an axis that must match another"

    def __init__(
        self,
        label: str,
        value: int,
        other: int,
        ranges: Mapping[str, tuple[int, int]],
        sizes: Mapping[str, int],
    ):
        """`ranges` has those of the program's sizes from data, and `sizes` their values so far."""
        super().__init__(label, self.SUBJECT, value, other, other)
        self.ranges, self.sizes = ranges, sizes


class OptionError(Error):
    """An option, flag or pass pipeline makes no sense."""

    exit_code = 2


class AmbiguityError(Error):
    """A program's results depend on an order of in-place ops that it does not state."""


class BudgetError(Error):
    """The work does not fit in the memory that it may use."""

    exit_code = 77


class ChildStopped(BudgetError):
    """A child process has been stopped, because it was about to pass the budget."""


class DoesNotFit(BudgetError):
    """A program's tensors need at least `least` bytes, and `tensor` is the largest cause.

    `compiler` is what finding that out has taken.
    """

    def __init__(self, least: int, tensor: str, compiler: int = 0):
        super().__init__(f"the tensors need at least {least:,} bytes, because of {tensor!r}")
        self.least, self.tensor, self.compiler = least, tensor, compiler


class CompilerWarning(UserWarning):
    """The compiler has skipped work or ignored an option."""
