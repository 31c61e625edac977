"""Keeping the `labels` of calls true while their functions are rewritten."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp
from xdsl.ir import Operation

from ...dialects.module import symbols_of
from ...dialects.names import LABELS
from ..analysis.expansion import CallExpansion


@contextmanager
def dropping_stale_labels(module: ModuleOp, calls: Sequence[Operation]) -> Generator[None]:
    """Guards a rewrite. A call whose function gains or loses ops in it loses its labels."""
    labelled = [op for op in calls if isinstance(op, CallOp) and LABELS in op.attributes]
    if not labelled:
        yield
        return
    before = CallExpansion(symbols_of(module))
    sizes = {op.callee: before.size(op) for op in labelled}
    yield
    after = CallExpansion(symbols_of(module))
    for op in module.walk():
        if isinstance(op, CallOp) and sizes.get(op.callee, after.size(op)) != after.size(op):
            op.attributes.pop(LABELS, None)
