"""Compiling one request under one candidate plan after another, and measuring each."""

import gc
from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...dialects import tile
from ...dialects.module import symbols_of
from ...dialects.types import bytes_of, shape_of
from ...frontend.mlir.inspection import entry_function
from ...frontend.source import Source
from ...passes.analysis.batch.membership import batched_inputs
from ...passes.analysis.blocks import entry_block, outside_bodies
from ...passes.analysis.calls import callees_first, in_loading_order, symbols_used_by
from ...passes.phasing.place import PlacePass
from ...passes.streaming.by_budget.fit_scratch import FitScratchPass, scratch_requirement
from ...passes.streaming.by_budget.fit_variables import FitVariablesPass, residency_candidates
from ...passes.tile.allocate import frame_bytes
from ...protocol.request import CompileRequest
from ...runtime.requirements import MemoryRequirements, Sized, programs_bytes
from ...support.conventions.decoding import TOKENS
from ...support.dims import Size, Symbol, is_static, substitute, symbols_in, upper
from ...support.plan import Plan
from ..footprint import expected_programs_bytes, loaded_bytes, op_count
from ..pipeline import host_passes, passes_for, position_of
from .estimate import CostEstimate, Streamable, flops_of, small_bytes


class CandidateCompiler:
    """Runs the pipeline under candidate plans.

    It holds only the module before any plan matters and one other, as compiling has a budget too.
    A plan whose pipeline starts as that module's did goes on from there.
    """

    def __init__(self, source: Source, request: CompileRequest):
        self._source, self.request = source, request
        plain = self._passes(None)
        self._common = position_of(PlacePass, plain) + 1
        self.start = source.transformed(plain[: self._common])
        self._latest: tuple[Sequence[ModulePass], ModuleOp] | None = None
        """The other module, after the passes that have made it of `start`."""
        self._estimates: dict[tuple[Plan, int], CostEstimate] = {}
        self._measures: dict[Plan | None, tuple[MemoryRequirements, int]] = {}
        self.reserved = programs_bytes([expected_programs_bytes(self.start, request)])
        """The capacity that is set aside for the session's loaded programs."""
        self.most_ops = self._first_ops = op_count(self.start)
        """The most ops that have been held at once."""
        block = entry_block(self.start)
        inputs = batched_inputs(block) if block else {}
        self.batch: Size = next((shape_of(x)[axis] for x, axis in inputs.items()), 1)

    def applies(self, kind: type[ModulePass], plan: Plan) -> bool:
        """Whether a pass would run under the plan. It does not if the source is past it."""
        return position_of(kind, self._passes(plan)) >= 0

    def compiled(self, plan: Plan | None) -> ModuleOp:
        """The allocated tile IR."""
        return self._after(self._passes(plan))

    def requirements(self, plan: Plan | None) -> MemoryRequirements:
        return self._measured(plan)[0]

    def loaded_bytes(self, plan: Plan | None) -> int:
        return self._measured(plan)[1]

    def peak(self, plan: Plan | None) -> int:
        """The most that the tensors take, and the program itself beyond what is `reserved`."""
        needs, loaded = self._measured(plan)
        return needs.peak + max(programs_bytes([loaded]) - self.reserved, 0)

    def estimate(self, plan: Plan, room: int = 0) -> CostEstimate:
        """The plan's costs, from compiling as far as fusion with the variables on disk.

        Small ones stay in memory, up to `room` bytes. Micro-batches of an open batch are tried on
        the largest, so that asking fixes no symbol.
        """
        if (plan, room) not in self._estimates:
            self._estimates[plan, room] = self._estimate(plan, room)
        return self._estimates[plan, room]

    def _estimate(self, plan: Plan, room: int) -> CostEstimate:
        passes = self._passes(plan)
        first, second = (position_of(kind, passes) for kind in (FitVariablesPass, FitScratchPass))
        is_trial = plan.micro_batches > 1 and self.request.options.micro_batches is None
        fixed = symbols_in([self.batch]) if is_trial else ()
        module = self._source.apply(self._fresh(fixed), passes[self._common : first])
        variables = [
            Streamable.of(candidate)
            for candidate in residency_candidates(module)
            if not candidate.is_stated_remote
        ]
        flops = flops_of(entry_function(module).body.block)
        if self.request.decoding:
            # Most of a decoder's runs have far fewer tokens than its bound, and wait for the disk.
            flops //= upper(self.request.shapes[TOKENS][0])
        plan = replace(plan, resident=min(small_bytes(variables), room))
        passes = self._passes(plan)[:second]
        ops = self._count(self._source.apply(module, passes[first:]))
        self._latest = None if fixed else (passes, module)
        scratch = scratch_requirement(entry_function(module).body.block)
        return CostEstimate(plan, variables, scratch, flops, ops)

    def _measured(self, plan: Plan | None) -> tuple[MemoryRequirements, int]:
        if plan not in self._measures:
            self._count(module := self.compiled(plan))
            self._measures[plan] = requirements_of(module), loaded_bytes(module)
        return self._measures[plan]

    def _after(self, passes: Sequence[ModulePass]) -> ModuleOp:
        if self._latest and self._latest[0] == passes[: len(self._latest[0])]:
            done, module, self._latest = len(self._latest[0]), self._latest[1], None
        else:
            done, module = self._common, self._fresh()
        self._latest = passes, self._source.apply(module, passes[done:])
        return module

    def _passes(self, plan: Plan | None) -> list[ModulePass]:
        # A candidate that overfills an IPU's tiles must not end the search for one that fits.
        return host_passes(passes_for(self._source, self.request, plan))

    def _count(self, module: ModuleOp) -> int:
        self.most_ops = max(self.most_ops, self._first_ops + (ops := op_count(module)))
        return ops

    def _fresh(self, fixed: Sequence[Symbol] = ()) -> ModuleOp:
        """A copy of `start`, with the `fixed` symbols at their upper bounds."""
        self._latest = None
        gc.collect()
        if not fixed:
            return self.start.clone()
        bounds = {symbol.name: symbol.high for symbol in fixed}
        shapes = {
            name: shape if is_static(shape) else tuple(substitute(size, bounds) for size in shape)
            for name, shape in self.request.shapes.items()
        }
        passes = passes_for(self._source, replace(self.request, shapes=shapes))
        return self._source.transformed(passes[: self._common])


def requirements_of(module: ModuleOp) -> MemoryRequirements:
    """The memory that allocated tile IR takes, which confirms a plan or refutes it."""
    main, symbols, frames = entry_function(module), symbols_of(module), dict[str, int]()
    for function in callees_first(symbols):
        frames[function.sym_name.data] = frame_bytes(function, frames)

    def variables_used(function: Operation) -> set[str]:
        found: set[str] = set()
        for name in {name for _, name in symbols_used_by(function)}:
            if isinstance(used := symbols[name], func.FuncOp):
                found |= variables_used(used)
            elif isinstance(used, tile.VariableOp) and not used.remote:
                found.add(used.variable_name)
        return found

    variables: list[Sized] = []
    for op in in_loading_order(symbols, main.sym_name.data):
        if isinstance(op, tile.VariableOp) and not op.remote:
            sized = Sized(op.variable_name, bytes_of(op.type))
            for _, initializer in symbols_used_by(op):
                inputs = variables_used(symbols[initializer])
                sized = sized._replace(frame_bytes=frames[initializer], inputs=inputs)
            variables.append(sized)
    streams = {op.resource: op for op in outside_bodies(main) if isinstance(op, tile.StreamOp)}
    sizes = {at: Sized(op.stream_name, bytes_of(op.result)) for at, op in streams.items()}
    inputs = [sized for stream, sized in sizes.items() if stream.is_input]
    outputs = [sized for stream, sized in sizes.items() if not stream.is_input]
    scratch = frames[main.sym_name.data]
    return MemoryRequirements.of_sizes(variables, variables_used(main), scratch, inputs, outputs)
