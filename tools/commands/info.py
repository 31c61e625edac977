"""`abele info`."""

from argparse import Namespace
from collections.abc import Sequence
from math import prod

from ...frontend.compiler.sources import open_source
from ...frontend.messages import shape_text
from ...frontend.signature import TensorInfo
from ...support.errors import UnsupportedError
from ..terminal import byte_size, show, show_table


def main(flags: Namespace) -> None:
    source = open_source(flags.model.absolute())
    show(f"{flags.model}: {source.format}")
    _show_tensors("Inputs", source.signature.inputs)
    if source.signature.overridable:
        _show_tensors("Inputs with a default", source.signature.overridable)
    _show_tensors("Outputs", source.signature.outputs)

    counts = sorted(source.op_counts.items(), key=lambda item: (-item[1], item[0]))
    _show_heading(f"Ops: {sum(source.op_counts.values()):,}")
    show_table("><", [[f"{count:,}", name] for name, count in counts])

    weights = source.weights
    elements = sum(prod(weight.shape) for weight in weights.values())
    size = byte_size(sum(weight.nbytes for weight in weights.values()))
    _show_heading(f"Weights: {len(weights):,}, with {elements:,} elements in {size}")
    rows = [
        [name, str(weight.dtype), shape_text(weight.shape), byte_size(weight.nbytes)]
        for name, weight in weights.items()
    ]
    show_table("<<<>", rows)

    try:
        source.check_supported()
    except UnsupportedError as error:
        show()
        for line in str(error).split("\n"):
            show(line)


def _show_heading(text: str) -> None:
    show()
    show(text)


def _show_tensors(heading: str, infos: Sequence[TensorInfo]) -> None:
    _show_heading(f"{heading}: {len(infos)}")
    rows = [[i.name, "?" if i.dtype is None else str(i.dtype), shape_text(i.shape)] for i in infos]
    show_table("<<<", rows)
