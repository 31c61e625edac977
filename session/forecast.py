"""What a job will take in memory, disk space and time."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from ..protocol import reserves
from ..protocol.feeds import Shapes, fixed_shapes
from ..protocol.request import CompileRequest
from ..protocol.results import Compilation, Timeline
from ..runtime.executable import Executable
from ..runtime.native import LINKER_BYTES
from ..runtime.requirements import MemoryRequirements, evicted_bytes, programs_bytes, spill_bytes
from .budget import Budget
from .model import Model
from .rungs import Rungs, cover_of


@dataclass(frozen=True)
class Forecast:
    """What `abele plan` reports. The executable and the timeline are the first program's."""

    rung: CompileRequest
    """The request for the first program's rung, with the restarts that led to it."""

    executable: Executable
    timeline: Timeline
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


def settled(
    model: Model, exact: CompileRequest, full_batch: Shapes, simulate: bool = False
) -> tuple[CompileRequest, Compilation]:
    """The request and the program that a session comes to for these exact shapes."""
    rungs = Rungs(model, exact)
    first = rungs.first(exact, cover_of(exact.shapes, full_batch))
    return rungs.settle(first, lambda request: (request, model.compile(request, simulate)))


def forecast(
    model: Model, requests: Sequence[CompileRequest], expected: Sequence[CompileRequest] = ()
) -> Forecast:
    """The forecast for a job that compiles these programs from empty caches, and runs them all.

    The requests have exact shapes. The smallest budget is one that works for the first of them
    and for those `expected`.
    """
    budget, first = model.budget, requests[0]
    is_open = fixed_shapes(model.signature) is None
    while True:
        # Without a budget, a run uses about as much memory as the program of its exact shapes.
        if (before := budget.memory) is None:
            rung, _ = settled(model, first, {}) if is_open else (first, None)
            found = [(each, model.compile(each, each is first)) for each in requests]
        else:
            found = [settled(model, each, first.shapes, each is first) for each in requests]
            rung = found[0][0]
        # A program may have brought on an automatic budget, which the earlier ones lack.
        if budget.memory == before or (len(requests) == 1 and not is_open):
            break
    executables = [*{request.key: each.executable for request, each in found}.values()]
    return forecast_of(model, rung, found[0][1], executables, [first, *expected])


def forecast_of(
    model: Model,
    rung: CompileRequest,
    simulated: Compilation,
    executables: Sequence[Executable],
    needed: Sequence[CompileRequest],
) -> Forecast:
    """The forecast for these programs. The smallest budget works for the requests `needed`."""
    budget = model.budget
    assert simulated.timeline is not None
    minimum = max(*map(model.minimum, needed), budget.preparing, key=lambda x: x.size)
    fixed = reserves.fixed_parts(budget.options) | budget.set_aside
    needs, capacity = [*map(MemoryRequirements.of, executables)], budget.capacity
    loaded = programs_bytes(executable.loaded_bytes for executable in executables)
    if capacity is not None:
        # Programs for which there is no room are unloaded, and tensors make way for the export.
        loaded = min(loaded, capacity - max(each.peak for each in needs))
        capacity -= loaded
    fixed["loaded programs"], tensors = loaded, _tensor_parts(needs, capacity)
    if rung.training is not None:
        room = model.export_bytes if capacity is None else capacity - sum(tensors.values())
        tensors["export"] = min(model.export_bytes, room)
    if not budget.isolates:
        fixed["compiler"] = reserves.resident_compiler(executables)
    elif budget.memory is None:
        fixed["linker"] = LINKER_BYTES
    parts = fixed | tensors
    # The commands compile before any thread or buffer is used.
    compiling = {reserves.PYTHON: reserves.INTERPRETER, **budget.set_aside}
    beside_programs = reserves.COMPILER + loaded
    beside_programs = min(beside_programs, budget.capacity or beside_programs)
    workers = max(budget.kernel_workers(len(x.functions), x) for x in executables)
    children = workers * reserves.CHILD
    passes = max(budget.compiler, beside_programs) + reserves.IO_BUFFERS
    compiling["compiler"] = max(
        _with_early_children(passes, budget, executables),
        children + loaded if workers > 1 else 0,
    )
    if not budget.holds_compiler:
        compiling["compiler"], compiling["linker"] = 0, LINKER_BYTES
    tokenizer = min(budget.preparing.size, budget.capacity or budget.preparing.size)
    tokenizing = {
        **compiling,
        "compiler": 0,
        "linker": 0,
        "tokenizer": tokenizer + reserves.IO_BUFFERS,
    }
    if budget.isolates:
        parts = max(parts, compiling, tokenizing, key=lambda each: sum(each.values()))
    elif workers > 1:
        parts = max(parts, fixed | {"kernel compilers": children}, key=lambda x: sum(x.values()))
    return Forecast(
        rung,
        simulated.executable,
        simulated.timeline,
        budget.memory,
        budget.smallest(minimum),
        minimum.cause(),
        parts={name: size for name, size in parts.items() if size},
        baseline=sum(fixed.values()),
        spill=spill_bytes(executables) + evicted_bytes(executables, budget.capacity),
    )


def _with_early_children(compiler: int, budget: Budget, executables: Sequence[Executable]) -> int:
    """The bytes of the compiler's child, and of those that compile kernels beside its passes.

    One of these may fit beside a compiler that is still small, where two of them never would.
    """
    kernels = max(len(executable.functions) for executable in executables)
    children = reserves.kernel_workers(budget.options, kernels, sys.maxsize)
    room = (budget.capacity or 0) + reserves.IO_BUFFERS
    if children == 1 or room < reserves.INTERPRETER + reserves.CHILD:
        return compiler
    return max(compiler, min(compiler + children * reserves.CHILD, room))


def _tensor_parts(programs: Sequence[MemoryRequirements], limit: int | None) -> dict[str, int]:
    """The tensors of the program that needs most, and what the others leave in memory beside it."""
    needs = max(programs, key=lambda needs: needs.running)
    parts = {
        "weights and state": needs.variables,
        "scratch": needs.scratch,
        "inputs": needs.inputs,
        "outputs": needs.outputs,
    }
    parts["preparing weights"] = max(needs.loading + needs.inputs - needs.running, 0)
    if len(programs) > 1:
        together = MemoryRequirements.together(programs).peak
        together = together if limit is None else min(together, limit)
        parts["other programs"] = max(together - sum(parts.values()), 0)
    return parts
