"""The account of what would train, from the first few passes alone."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.exchange import HostLoadOp
from ..dialects.graph import ComputedAttr, CrossEntropyOp, VariableLike
from ..dialects.types import dtype_of, shape_of, size_of, static_shape_of
from ..frontend.load_adapter import LoadAdapterPass
from ..frontend.mlir.inspection import initial_value_of
from ..frontend.source import Source
from ..passes.analysis.matching import origin_of
from ..passes.analysis.variables import is_literal_node, variables_of
from ..passes.lora.add import AdaptingPass
from ..passes.training.loss import SelectLossPass
from ..passes.training.trainables.choose import ChooseTrainablesPass, Verdict, judge_variables
from ..passes.training.trainables.lookalikes import training_warnings
from ..passes.training.trainables.uses import elements_at
from ..passes.weights.freeze import FreezePass
from ..protocol.feeds import Shapes, feedable, guessed_shapes
from ..protocol.request import CompileRequest, TrainingSpec
from ..protocol.results import LabelClasses, TrainingInfo
from ..runtime.executable import Variable
from ..support.conventions.training import LABELS, LOSS
from ..support.dims import upper
from ..support.dtypes import Array, is_float
from ..support.errors import Error
from .pipeline import graph_passes, passes_for, position_of

_SAMPLED_ELEMENTS = 256


def training_info(
    source: Source, request: CompileRequest, guess_shapes: bool
) -> TrainingInfo | None:
    """What would train, or None if the shapes are to be guessed and the model takes none."""
    if (imported := _imported(source, request, guess_shapes)) is None:
        return None
    shapes, module, passes = imported
    training = request.training
    assert training is not None
    choosing = passes[: position_of(FreezePass, passes) + 1]
    warnings: list[str] = []
    samples: dict[str, str] = {}
    verdicts: dict[str, Verdict] = {}
    adaptation, adapter = None, ()
    for item in choosing:
        # A guessed size may happen to equal the number of classes.
        if isinstance(item, SelectLossPass) and not guess_shapes:
            classifier = item.classifier(module)
            warnings += filter(None, [classifier and classifier.warning])
        if isinstance(item, ChooseTrainablesPass):
            verdicts = judge_variables(module, training.train, training.freeze)
            warnings += training_warnings(module, verdicts, source.bound)
            samples = dict(_samples(module, source.bound))
        if isinstance(item, AdaptingPass):
            with source.explaining(f"in {item.name}"):
                adaptation = item.adapt(module)
            named = {x for layer in adaptation.layers for x in layer.factors}
            named.update(adaptation.saved.values())
            adapter = tuple(x for x in _state(module) if x.name in named)
        else:
            source.apply(module, [item])
    state = tuple(_state(module))
    changing = {variable.name for variable in state}
    literals = {name for name, verdict in verdicts.items() if is_literal_node(verdict.variable)}
    fixed = samples.keys() - changing - literals
    streams = {op.stream_name for op in module.walk() if isinstance(op, HostLoadOp)}
    return TrainingInfo(
        shapes,
        state,
        fixed={name: sample for name, sample in samples.items() if name in fixed},
        initial={name: sample for name, sample in samples.items() if name in changing},
        graph=source.fingerprint(),
        adds_labels=LABELS in streams and LABELS not in feedable(source.signature),
        classes=dict(_classes(module)),
        warnings=tuple(warnings),
        undecided=frozenset(name for name, verdict in verdicts.items() if verdict.is_open),
        adaptation=adaptation,
        adapter_tensors=adapter,
    )


def verdicts_for(
    source: Source, train: Sequence[str], freeze: Sequence[str]
) -> tuple[dict[str, Verdict], list[str]] | None:
    """The verdict on each weight and the warnings, if any output may be the loss."""
    try:
        imported = _imported(source, CompileRequest(training=TrainingSpec(LOSS, None)), True)
    except Error:
        return None
    if imported is None:
        return None
    _, module, _ = imported
    verdicts = judge_variables(module, train, freeze)
    return verdicts, training_warnings(module, verdicts, source.bound)


def _imported(
    source: Source, request: CompileRequest, guess_shapes: bool
) -> tuple[Shapes, ModuleOp, Sequence[ModulePass]] | None:
    """The shapes, the module before its adapter and its loss, and the graph passes to come."""
    for shapes in guessed_shapes(source.signature) if guess_shapes else [request.shapes]:
        with suppress(Error) if guess_shapes else nullcontext():
            passes = graph_passes(passes_for(source, replace(request, shapes=shapes)))
            starts = (position_of(kind, passes) for kind in (LoadAdapterPass, SelectLossPass))
            first = next((start for start in starts if start >= 0), 0)
            return shapes, source.transformed(passes[:first]), passes[first:]
    return None


def _state(module: ModuleOp) -> Iterator[Variable]:
    for op in module.ops:
        if isinstance(op, VariableLike) and not (op.frozen or isinstance(op.source, ComputedAttr)):
            source = initial_value_of(op.source)
            type = static_shape_of(op.type), dtype_of(op.type)
            yield Variable(op.variable_name, *type, 0, False, source, op.sharding)


def _samples(module: ModuleOp, bound: Mapping[str, Array]) -> Iterator[tuple[str, str]]:
    for op in variables_of(module).values():
        first = range(min(size_of(op.type), _SAMPLED_ELEMENTS))
        if first and is_float(dtype_of(op.type)) and (runs := elements_at(op, [first], bound)):
            yield op.variable_name, f"{zlib.crc32(runs[0].tobytes()):08x}"


def _classes(module: ModuleOp) -> Iterator[tuple[str, LabelClasses]]:
    for op in module.walk():
        if not isinstance(op, CrossEntropyOp):
            continue
        if isinstance(load := origin_of(op.labels).owner, HostLoadOp):
            yield load.stream_name, LabelClasses(upper(shape_of(op.logits)[-1]), op.ignored_label)
