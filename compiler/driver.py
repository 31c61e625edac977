"""The compiler's driver: it takes a source through the planner, the pipeline and emission."""

import gc
from collections.abc import Mapping, Sequence
from dataclasses import replace
from traceback import walk_tb

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.graph import placement_of
from ..dialects.registry import new_context
from ..dialects.tile import EstimateAttr
from ..frontend.mlir.inspection import entry_function, initial_value_of
from ..frontend.mlir.printer import print_module
from ..frontend.mlir.text import with_node
from ..frontend.source import Source, Weight
from ..lowering.numba import Target
from ..lowering.numba.common_kernels import common_jobs
from ..lowering.numba.emission import emit_unverified
from ..lowering.to_tile import LowerToTilePass
from ..passes.analysis.blocks import without_terminator
from ..passes.tile.insert_waits import check_waits_inserted
from ..passes.verify import check_module
from ..protocol.announcements import Announcement, announce
from ..protocol.feeds import shapes_key
from ..protocol.model_files import ModelLayout
from ..protocol.options import Options
from ..protocol.request import CompileRequest
from ..protocol.reserves import COMPILER, capacity_of
from ..protocol.restarts import Obstacle, is_lasting
from ..protocol.results import (
    Attempts,
    BatchingInfo,
    Compilation,
    LeastCapacity,
    ModelInfo,
    ScheduledOp,
    TrainingInfo,
)
from ..protocol.service import CompilerService
from ..protocol.signature import Declarations
from ..runtime.cache import Cache
from ..runtime.executable import Variable
from ..runtime.requirements import MemoryRequirements, programs_bytes
from ..support.conventions.lora import AdaptedLayer
from ..support.conventions.torch_names import ExportedParameter
from ..support.dims import Undecided
from ..support.errors import DoesNotFit, Error, OptionError
from ..support.files.safetensors import HeaderEntry
from ..support.plan import Plan
from ..support.progress import report
from .batching import batching_info
from .footprint import compiler_bytes, expected_ops, loaded_bytes, lowered_ops, op_count
from .pipeline import (
    LOWERING,
    graph_passes,
    host_passes,
    ignored_options,
    passes_for,
    pipeline_text,
    position_of,
    warn_of_unplaced_passes,
)
from .planner import CandidateCompiler, Planner
from .simulate import simulate_run
from .training_info import training_info

_OPS_FOR_A_KERNEL = 8
"""The ops of a small model for each kernel of its training step, at most."""

_USUAL_KERNELS = 48
"""The kernels to expect of a deep model's training step, whose equal layers share them."""


class Compiler(CompilerService):
    """The compiler of one source."""

    def __init__(self, source: Source):
        self.source = source

    def describe(self, check_support: bool) -> ModelInfo:
        source = self.source
        if check_support:
            source.check_supported()
        return ModelInfo(
            source.signature, source.files, source.is_onnx, source.graph_bytes, source.warnings
        )

    def declarations(self) -> Declarations:
        return self.source.declarations()

    def ignored_options(self, options: Options) -> list[str]:
        return ignored_options(self.source, options)

    def compile(self, request: CompileRequest, simulate: bool = False) -> Compilation:
        source, jobs = self.source, list[bytes]()
        if request.training and request.training.optimizer:
            # On an empty cache, these keep another core busy while the passes run.
            expected = min(source.op_counts.total() // _OPS_FOR_A_KERNEL, _USUAL_KERNELS)
            announce(Announcement(common_jobs(Target.host(), Cache()), expected))
        plan, candidates = self._plan(request)
        passes = passes_for(source, request, plan)
        warn_of_unplaced_passes(source, request, passes)
        if candidates is None:
            module = source.transformed(passes)
        else:
            module = candidates.compiled(plan)
            source.apply(module, passes[len(host_passes(passes)) :])
        with source.explaining():
            check_waits_inserted(module)
            try:
                report("compiling: emitting")
                emitted = emit_unverified(module, check_writes=request.options.check_writes)
                executable = emitted.compile(Cache(), jobs)
            except Exception:
                # The verifier says better what is wrong.
                check_module(module)
                raise
            # Verifying comes last, so that other cores compile the kernels meanwhile.
            announce(Announcement(tuple(jobs), len(jobs)))
            report("compiling: verifying")
            check_module(module)

        # IR that is past the planner has its memory settled already, and may not fit.
        needs = MemoryRequirements.of(executable)
        loaded = candidates.loaded_bytes(plan) if candidates else loaded_bytes(module)
        least = needs.peak + programs_bytes([loaded])
        if (capacity := capacity_of(request.options)) is not None and least > capacity:
            raise DoesNotFit(least, needs.largest.name)
        executable = replace(
            executable,
            estimate=EstimateAttr.on(module),
            plan=plan,
            compiler_bytes=self._compiler_bytes(candidates)
            if candidates
            else compiler_bytes(op_count(module), source.graph_bytes),
            loaded_bytes=loaded,
        )
        timeline = (
            simulate_run(module, request.options.threads, request.sizes) if simulate else None
        )
        return Compilation(executable, tuple(jobs), timeline)

    def attempt(self, request: CompileRequest, simulate: bool = False) -> Attempts:
        obstacles: list[Obstacle] = []
        while True:
            try:
                return Attempts(tuple(obstacles), self.compile(request, simulate))
            except Exception as error:
                if not is_lasting(error):
                    raise
                if not request.sizes:
                    # The error is a real one, which the session will meet for itself.
                    return Attempts(tuple(obstacles), None)
                obstacles.append(obstacle := Obstacle.of(error, _place_of(error)))
            if obstacle.question is None:
                return Attempts(tuple(obstacles), None)
            request = request.past(obstacle)
            if request.options.memory is not None:
                gc.collect()

    def least_capacity(self, request: CompileRequest) -> LeastCapacity:
        candidates = CandidateCompiler(self.source, request)
        planner, capacity = Planner(candidates), (capacity_of(request.options) or COMPILER)
        room = capacity - candidates.reserved
        # A large graph's compiler needs more than its tensors, and that takes no trial to see.
        if (estimate := planner.sure_estimate(room)) is not None:
            ops = op_count(candidates.start) + lowered_ops(estimate.ops)
            compiler = compiler_bytes(ops, self.source.graph_bytes) + candidates.reserved
            if compiler > max(capacity, COMPILER):
                return LeastCapacity(0, estimate.scratch.tensor, compiler)
        try:
            plan = planner.plan(room)
        except DoesNotFit as misfit:
            least, tensor = misfit.least, misfit.tensor
        else:
            # IR that is past the planner has its memory settled already, and may not fit.
            least, tensor = candidates.peak(plan), candidates.requirements(plan).largest.name
        tensors = least + candidates.reserved if least > room else 0
        return LeastCapacity(tensors, tensor, self._compiler_bytes(candidates))

    def expected_bytes(self, request: CompileRequest) -> int:
        candidates = CandidateCompiler(self.source, request)
        piece = Planner(candidates).smallest_piece(capacity_of(request.options) or COMPILER)
        ops = expected_ops(candidates.start, request, piece)
        return compiler_bytes(ops, self.source.graph_bytes) + candidates.reserved

    def training_info(self, request: CompileRequest, guess_shapes: bool) -> TrainingInfo | None:
        info = training_info(self.source, request, guess_shapes)
        return info and replace(info, tensors=tuple(_variables(self.source.tensors).values()))

    def batching_info(self, request: CompileRequest, batched: Sequence[str]) -> BatchingInfo:
        return batching_info(self.source, request, batched)

    def pipeline_text(self, request: CompileRequest) -> str:
        return pipeline_text(self._passes(request))

    def ir(self, request: CompileRequest, after: str | None) -> str:
        passes = self._passes(request)
        prefixes = {item.name: passes[: n + 1] for n, item in reversed([*enumerate(passes)])}
        stages = [stage() for stage in LowerToTilePass.stages]
        earlier = passes[: position_of(LowerToTilePass, passes)]
        for stage in (stage for stage in stages if stage.name not in prefixes):
            prefixes[stage.name] = earlier = [*earlier, stage]
        if after is not None and after not in prefixes:
            names = ", ".join(sorted(prefixes, key=lambda name: len(prefixes[name])))
            raise OptionError(f"the pipeline has no pass {after!r}; it has: {names}")
        return print_module(self.source.transformed(passes if after is None else prefixes[after]))

    def schedule(self, request: CompileRequest) -> list[ScheduledOp]:
        return schedule_of(self.source.transformed(graph_passes(self._passes(request))))

    def weights(self) -> dict[str, Variable]:
        return _variables({**self.source.weights, **self.source.constants})

    def graph_text(self) -> str:
        return self.source.graph_text()

    def export(self, new: Mapping[str, int], branches: Sequence[AdaptedLayer] = ()) -> ModelLayout:
        return self.source.export(new, branches)

    def parameters(self) -> dict[str, ExportedParameter]:
        return self.source.parameters()

    def relinked(self, file: str, entries: Mapping[str, HeaderEntry]) -> bytes:
        return self.source.relinked(file, entries)

    def _passes(self, request: CompileRequest) -> list[ModulePass]:
        """The pipeline, with the options that make the program fit its budget."""
        passes = passes_for(self.source, request, self._plan(request)[0])
        warn_of_unplaced_passes(self.source, request, passes)
        return passes

    def _plan(self, request: CompileRequest) -> tuple[Plan | None, CandidateCompiler | None]:
        """The plan and, under a budget, the compiler of the candidates among which it was found."""
        plans = dict(request.training.plans if request.training else ())
        recorded = plans.get(shapes_key(request.shapes))
        if (capacity := capacity_of(request.options)) is None:
            return recorded, None
        candidates = CandidateCompiler(self.source, request)
        try:
            return Planner(candidates).plan(capacity - candidates.reserved, recorded), candidates
        except DoesNotFit as misfit:
            least, compiler = misfit.least + candidates.reserved, self._compiler_bytes(candidates)
            raise DoesNotFit(least, misfit.tensor, compiler) from None

    def _compiler_bytes(self, candidates: CandidateCompiler) -> int:
        """The capacity for the search so far, beside the programs that a session has loaded."""
        return compiler_bytes(candidates.most_ops, self.source.graph_bytes) + candidates.reserved


def _place_of(error: Exception) -> str:
    """The pass that an error came from, and the node of a question that a pass has asked."""
    owners = (frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__))
    *_, name = "", *(owner.name for owner in owners if isinstance(owner, ModulePass))
    if not isinstance(error, Undecided) or hasattr(error, "__notes__"):
        return name
    node = with_node(Error(str(error)).with_traceback(error.__traceback__))
    return f"{name}: {node}" if name else node


def schedule_of(module: ModuleOp) -> list[ScheduledOp]:
    """The main function's ops in order, with their placements."""
    placed = (
        (op.name, placement_of(op)) for op in without_terminator(entry_function(module).body.block)
    )
    return [
        ScheduledOp(name, at.phase, at.device, at.micro_batch, at.slot and str(at.slot))
        for name, at in placed
    ]


def lowered(module: ModuleOp) -> ModuleOp:
    """A copy of the module as allocated tile IR, with no optimization on the way."""
    module, context = module.clone(), new_context()
    for item in LOWERING:
        item.apply(context, module)
    check_module(module)
    return module


def _variables(weights: Mapping[str, Weight]) -> dict[str, Variable]:
    return {
        name: Variable(name, weight.shape, weight.dtype, 0, True, initial_value_of(weight.source))
        for name, weight in weights.items()
    }
