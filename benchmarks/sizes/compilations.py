"""Counting the programs that sessions compile."""

from collections.abc import Generator
from contextlib import contextmanager

from abele.protocol.request import CompileRequest
from abele.runtime.executable import Executable
from abele.session.model import Model


@contextmanager
def compilations() -> Generator[list[CompileRequest]]:
    """A list that gets each program's request. One that the disk cache answers counts too."""
    requests, executable = [], Model.executable

    def counted(model: Model, request: CompileRequest, *args: object, **keys: object) -> Executable:
        compiled = executable(model, request, *args, **keys)
        requests.append(request)
        return compiled

    Model.executable = counted
    try:
        yield requests
    finally:
        Model.executable = executable
