"""Takes a source through the pipeline."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.registry import new_context
from ..dialects.tile import EstimateAttr
from ..frontend.mlir.text import print_module
from ..lowering.numba import emit
from ..passes.verify import check_module
from ..protocol.feeds import Shapes, shapes_key
from ..protocol.options import Options
from ..protocol.reserves import region_bytes
from ..protocol.results import ScheduledOp
from ..runtime.cache import Cache
from ..runtime.executable import Executable
from ..support.errors import OptionError
from ..support.plan import Plan
from .pipeline import LOWERING, MAPPING, Training, graph_passes
from .planner import Planner, Trials
from .schedule import schedule_of
from .sources import Source


def build(
    source: Source,
    shapes: Shapes,
    fetch: Sequence[str],
    options: Options,
    training: Training | None = None,
    jobs: list[bytes] | None = None,
) -> tuple[ModuleOp, Executable]:
    plan, module = _planned(source, shapes, fetch, options, training)
    passes = source.passes(shapes, fetch, options, training, plan)
    if module is None:
        module = source.transformed(passes)
    else:
        source.apply(module, [item for item in passes if item in MAPPING])
    with source.explaining():
        executable = emit(module, check_writes=options.check_writes).compile(Cache(), jobs)
        return module, replace(executable, estimate=EstimateAttr.on(module), plan=plan)


def planned_passes(
    source: Source,
    shapes: Shapes,
    fetch: Sequence[str],
    options: Options,
    training: Training | None,
) -> list[ModulePass]:
    """The pipeline, with the options that make the program fit its budget."""
    plan, _ = _planned(source, shapes, fetch, options, training)
    return source.passes(shapes, fetch, options, training, plan)


def _planned(
    source: Source,
    shapes: Shapes,
    fetch: Sequence[str],
    options: Options,
    training: Training | None,
) -> tuple[Plan | None, ModuleOp | None]:
    """The plan, and the allocated module if finding it took one."""
    recorded = dict(training.plans).get(shapes_key(shapes)) if training else None
    if (room := region_bytes(options)) is None:
        return recorded, None

    def passes(plan: Plan | None) -> list[ModulePass]:
        # A trial that overfills an IPU's tiles must not end the search for one that fits.
        whole = source.passes(shapes, fetch, options, training, plan)
        return [item for item in whole if item not in MAPPING]

    trials = Trials(source, passes)
    plan = Planner(trials, options, training).plan(room, recorded)
    return plan, trials.compiled(plan)


def ir_after(
    source: Source,
    shapes: Shapes,
    options: Options,
    after: str | None,
    training: Training | None = None,
) -> str:
    passes = planned_passes(source, shapes, (), options, training)
    names = [item.name for item in passes]
    if after is not None and after not in names:
        raise OptionError(f"the pipeline has no pass {after!r}; it has: {', '.join(names)}")
    count = len(passes) if after is None else names.index(after) + 1
    return print_module(source.transformed(passes[:count]))


def schedule(
    source: Source, shapes: Shapes, options: Options, training: Training | None = None
) -> list[ScheduledOp]:
    passes = graph_passes(planned_passes(source, shapes, (), options, training))
    return schedule_of(source.transformed(passes))


def lowered(module: ModuleOp) -> ModuleOp:
    """A copy of the module as allocated tile IR, with no optimization on the way."""
    module, context = module.clone(), new_context()
    for item in LOWERING:
        item.apply(context, module)
    check_module(module)
    return module
