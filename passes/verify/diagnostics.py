"""The verifier's diagnostics, which blame an op and name values as the printed IR does."""

from collections.abc import Generator
from contextlib import contextmanager
from io import StringIO
from typing import NoReturn

from xdsl.ir import Operation, SSAValue
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException


def refuse(op: Operation, message: str) -> NoReturn:
    """Reports a broken rule as xDSL's verifier does, against the op that breaks it."""
    op.emit_error(f"Operation does not verify: {message}", VerifyException(message))


@contextmanager
def blaming(op: Operation) -> Generator[None]:
    """Reports the rules that break inside the block against `op`."""
    try:
        yield
    except VerifyException as error:
        # A new exception, since `contextmanager` would cut the op out of this one's traceback.
        refuse(op, str(error))


class _NamingPrinter(Printer):
    """A printer that remembers the name that it gave each value."""

    def __init__(self) -> None:
        super().__init__(StringIO())
        self.given: dict[SSAValue, str] = {}

    def print_ssa_value(self, value: SSAValue) -> str:
        self.given[value] = super().print_ssa_value(value)
        return self.given[value]


def name_of(value: SSAValue) -> str:
    """The value's name in the printed module, such as `%3`. It takes as long as printing does."""
    printer, module = _NamingPrinter(), value.owner.get_toplevel_object()
    assert isinstance(module, Operation)
    printer.print_op(module)
    return f"%{printer.given[value]}"
