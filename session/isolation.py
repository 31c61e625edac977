"""Stands in for the compiler, and has a child process do each piece of its work."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ..protocol.reserves import KERNELS_UNTIL
from ..support.errors import Error
from .child import call_in_child

if TYPE_CHECKING:
    from ..compiler.service import Compiler

_PACKAGE = __name__.removesuffix(".session.isolation")


class _Proxy:
    def __init__(self, path: Path, is_ir: bool, name: str):
        self._path, self._is_ir, self._name = path, is_ir, name

    def __getattr__(self, question: str) -> Callable[..., Any]:
        def ask(*arguments: object) -> Any:
            service = f"{_PACKAGE}.compiler.service"
            try:
                return call_in_child(
                    service, "answer", self._path, self._is_ir, question, *arguments
                )
            except Error as error:
                error.args = (str(error).replace(str(self._path), self._name),)
                raise

        return ask


def isolated_compiler(path: Path, is_ir: bool = False, name: str | None = None) -> "Compiler":
    """Messages call the file by `name`, if it is a copy that the user has never heard of."""
    return cast("Compiler", _Proxy(path, is_ir, name or str(path)))


def compile_in_children(jobs: Sequence[bytes]) -> dict[str, bytes]:
    """Numba grows with each kernel, so a new child takes over before it outgrows its allowance."""
    codes, module = dict[str, bytes](), f"{_PACKAGE}.lowering.numba.jobs"
    while left := jobs[len(codes) :]:
        codes |= call_in_child(module, "run_jobs", left, KERNELS_UNTIL)
    return codes
