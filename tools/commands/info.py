"""`abele info`."""

from argparse import Namespace
from collections.abc import Collection, Sequence
from math import prod

from ...compiler.training_info import verdicts_for
from ...frontend.opening import open_source
from ...frontend.source import Source, Weight
from ...protocol.feeds import fixed_shapes
from ...protocol.signature import TensorInfo
from ...support.files.model_folder import ModelFolder
from ...support.messages import shape_text
from ...support.sizes import byte_size
from ..terminal import show, show_table, warn


def main(flags: Namespace) -> None:
    source = open_source(ModelFolder.of(flags.model).graph.absolute())
    show(f"{flags.model}: {source.format}")
    _show_tensors("Inputs", source.signature.inputs)
    if source.signature.overridable:
        _show_tensors("Inputs with a default", source.signature.overridable)
    _show_tensors("Outputs", source.signature.outputs)

    counts = sorted(source.op_counts.items(), key=lambda item: (-item[1], item[0]))
    _show_heading(f"Ops: {sum(source.op_counts.values()):,}")
    show_table("><", [[f"{count:,}", name] for name, count in counts])

    _show_weights(source, flags.train, flags.freeze)
    for warning in source.warnings:
        warn(warning)

    if causes := source.refusal_causes():
        show()
        for line in causes:
            show(line)


def _show_weights(source: Source, train: Sequence[str], freeze: Sequence[str]) -> None:
    weights, judged = source.weights, verdicts_for(source, train, freeze)
    if judged:
        notable = {
            name for name, verdict in judged[0].items() if verdict.trains or verdict.is_guess
        }
        # Most constants are numbers in formulas, and would bury the weights.
        constants = source.constants.items()
        weights = {**weights, **{n: x for n, x in constants if n in notable or prod(x.shape) > 1}}
    _show_heading(f"Weights: {_amount(weights.values())}")
    rows = {
        name: [name, str(weight.dtype), shape_text(weight.shape), byte_size(weight.nbytes)]
        for name, weight in weights.items()
    }
    if judged is None:
        show_table("<<<>", list(rows.values()))
        how = "as it is" if fixed_shapes(source.signature) is not None else "with guessed shapes"
        _show_heading(f"Which weights would train is unknown: the model cannot be imported {how}")
        return
    verdicts, warnings = judged
    trained = {name for name, verdict in verdicts.items() if verdict.trains}
    for name, row in rows.items():
        reason = verdicts[name].reason if name in verdicts else "unused, or a setting of an op"
        if name in verdicts and verdicts[name].is_guess:
            reason += ", by a guess"
        row += ["trains" if name in trained else "stays", reason]
    show_table("<<<><<", list(rows.values()))
    _show_heading(f"Would train: {_amount([weights[name] for name in weights if name in trained])}")
    for warning in warnings:
        warn(warning)


def _amount(weights: Collection[Weight]) -> str:
    elements = sum(prod(weight.shape) for weight in weights)
    size = byte_size(sum(weight.nbytes for weight in weights))
    return f"{len(weights):,}, with {elements:,} elements in {size}"


def _show_heading(text: str) -> None:
    show()
    show(text)


def _show_tensors(heading: str, infos: Sequence[TensorInfo]) -> None:
    _show_heading(f"{heading}: {len(infos)}")
    rows = [[i.name, "?" if i.dtype is None else str(i.dtype), shape_text(i.shape)] for i in infos]
    show_table("<<<", rows)
