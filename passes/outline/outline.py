"""The pass: read the blocks as one sequence, find its repeats, keep those that pay, rewrite."""

from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ...dialects.graph import ConstantOp, place, placement_of
from ..base import Pass
from .extraction import extract
from .repeats import find_repeats
from .selection import select
from .sequence import OpSequence


@dataclass(frozen=True)
class OutlinePass(Pass):
    """Afterwards each repeated sequence of ops that is worth it is a private function and calls.

    Sequences match if their ops, types, devices, tile sets and wiring agree. Constants and
    variables become arguments, and each call lists the `labels` of the ops that it stands for.
    An assignment from among those ops follows the call, marked `deferred`.
    A matmul, attention, convolution or normalisation is worth 1000 and any other op 0.1.
    A sequence must be
    worth more than `threshold`, not counting the functions that it calls.

    No sequence spans a change of placement, a host stream or control flow. Calls carry no
    micro-batch, so where there are micro-batches a second round finds repeats among their calls.
    """

    name = "graph-outline"

    threshold: float = 1.0

    def rewrite(self, module: ModuleOp) -> None:
        has_micro_batches = any(placement_of(op).micro_batch is not None for op in module.walk())
        for _ in range(2 if has_micro_batches else 1):
            sequence = OpSequence(module)
            extract(module, sequence, select(sequence, find_repeats(sequence), self.threshold))
        if has_micro_batches:
            _release_arguments(module)


def _release_arguments(module: ModuleOp) -> None:
    """A constant that only calls use, such as a micro-batch's number, belongs to none, as they."""
    for op in module.walk():
        if isinstance(op, ConstantOp) and all(
            isinstance(use.operation, func.CallOp) for use in op.result.uses
        ):
            place(op, micro_batch=None)
