"""What a job will take in memory, disk space and time."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..protocol import reserves as allowance
from ..protocol.results import Timeline
from ..runtime.executable import Executable
from ..runtime.native import LINKER_BYTES
from ..runtime.requirements import MemoryRequirements, evicted_bytes, spill_bytes
from .model import Model, Request


@dataclass(frozen=True)
class Forecast:
    executable: Executable
    timeline: Timeline
    """Both are of the job's first program."""

    budget: int | None
    minimum: int
    cause: str
    """What sets the minimum."""

    parts: dict[str, int]
    """What is in memory at the peak."""

    baseline: int
    """What is in memory during a run, beside the tensors."""

    spill: int

    @property
    def peak(self) -> int:
        return sum(self.parts.values())


def forecast(model: Model, requests: Sequence[Request]) -> Forecast:
    """For a job that compiles these programs, from empty caches, and runs them in any order."""
    budget, first = model.budget, requests[0]
    before, (executable, timeline) = budget.memory, model.rehearse(first)
    executables = [executable, *(model.draft(request)[0] for request in requests[1:])]
    if budget.memory != before and len(requests) > 1:
        return forecast(model, requests)
    need = model.need([first, *model.expected])
    fixed = allowance.fixed_parts(budget.options) | {"MPI": budget.overhead}
    tensors = _tensor_parts([*map(MemoryRequirements.of, executables)], budget.regions)
    if not budget.isolates:
        fixed["compiler"] = allowance.resident_compiler(executables)
    elif budget.memory is None:
        fixed["linker"] = LINKER_BYTES
    parts = fixed | tensors
    # The commands compile before any thread or buffer is used.
    compiling = {allowance.PYTHON: allowance.INTERPRETER, "MPI": budget.overhead}
    compiling["compiler"] = budget.compiler + allowance.IO_BUFFERS
    if budget.isolates and sum(compiling.values()) > sum(parts.values()):
        parts = compiling
    return Forecast(
        executable,
        timeline,
        budget.memory,
        budget.minimum(need),
        budget.cause(need),
        parts={name: size for name, size in parts.items() if size},
        baseline=sum(fixed.values()),
        spill=spill_bytes(executables) + evicted_bytes(executables, budget.regions),
    )


def _tensor_parts(demands: Sequence[MemoryRequirements], limit: int | None) -> dict[str, int]:
    """Those of the program that needs most, and what the others leave in memory beside it."""
    demand = max(demands, key=lambda demand: demand.running)
    parts = {
        "weights and state": sum(demand.resident.values()),
        "scratch": demand.scratch,
        "inputs": demand.inputs,
        "outputs": demand.outputs,
    }
    parts["preparing weights"] = max(demand.loading + demand.inputs - demand.running, 0)
    if len(demands) > 1:
        together = MemoryRequirements.together(demands).peak
        together = together if limit is None else min(together, limit)
        parts["other programs"] = max(together - sum(parts.values()), 0)
    return parts
