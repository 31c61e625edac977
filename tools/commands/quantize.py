"""`abele quantize`."""

from argparse import Namespace

from ...frontend.onnx.quantizer.driver import FileReport, KeptTensor, Quantizer
from ...support.interrupts import Interrupts
from ...support.messages import shape_text
from ...support.sizes import byte_size
from ..terminal import note, progress, show, show_table
from .flags import resource_options_of

_MOST_LISTED = 8
"""The most tensors that are named for one reason to leave them."""


def main(flags: Namespace) -> None:
    options = resource_options_of(flags)
    with Interrupts():
        quantizer = Quantizer(flags.bits, flags.block_size, options, note, progress)
        reports = quantizer.quantize(flags.model, flags.output)
    for report in reports:
        _show_report(report)
    if len(reports) > 1:
        old, new = sum(x.old_bytes for x in reports), sum(x.new_bytes for x in reports)
        show(f"{flags.output}: {_change(old, new)}")


def _show_report(report: FileReport) -> None:
    rows = [["bits", "before", "after", "error", "shape", "weight", "first node"]]
    for layer in report.layers:
        sizes = byte_size(layer.old_bytes), byte_size(layer.new_bytes), f"{layer.error:.2%}"
        names = " = ".join(layer.names)
        rows.append([str(layer.bits), *sizes, shape_text(layer.shape), names, layer.node])
    show(f"Quantised: {len(report.layers):,}")
    show_table(">>>><<<", rows if report.layers else [])
    by_reason: dict[str, list[KeptTensor]] = {}
    for tensor in sorted(report.left, key=lambda tensor: -tensor.nbytes):
        by_reason.setdefault(tensor.reason, []).append(tensor)
    for reason, tensors in by_reason.items():
        size = byte_size(sum(tensor.nbytes for tensor in tensors))
        show(f"Left alone, because {reason}: {len(tensors):,}, in {size}")
        rows = [[byte_size(x.nbytes), shape_text(x.shape), x.name] for x in tensors]
        more = [["", "", f"and {len(rows) - _MOST_LISTED:,} more"]] if rows[_MOST_LISTED:] else []
        show_table("><<", rows[:_MOST_LISTED] + more)
    show(f"{report.path}: {_change(report.old_bytes, report.new_bytes)}")


def _change(old: int, new: int) -> str:
    return f"{byte_size(new)}, from {byte_size(old)} ({new / old:.1%})"
