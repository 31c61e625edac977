"""The reports on a program that has been mapped onto an IPU."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ...support.chips import Chip, Estimate
from ...support.sizes import ceil_div
from ..terminal import show, show_table, table_lines

if TYPE_CHECKING:
    from ...passes.tile.ipu.profile import ChipProfile

ESTIMATES = "estimates from published rates, not measurements"

_BINS = 8
_BAR = 40


def chip_text(chip: Chip) -> str:
    spec, io = chip.spec, f" ({chip.io_tiles} for IO)" if chip.io_tiles else ""
    return (
        f"{chip.target}, {chip.ipus} x {chip.tiles_per_ipu} tiles{io} of "
        f"{spec.tile_bytes >> 10} KiB, {chip.workers} workers each, at {spec.hertz / 1e9:g} GHz"
    )


def show_estimate(estimate: Estimate | None) -> None:
    """Prints the IPU estimate that an executable keeps, if it has one."""
    if estimate is not None:
        show(f"One run on the IPU ({ESTIMATES}):")
        fullest = ["fullest tile", f"{estimate.fullest_tile:,}", "bytes"]
        show_table("<><", [*_cycle_rows(estimate), fullest])


def _cycle_rows(estimate: Estimate) -> list[list[str]]:
    parts = {"compute": estimate.compute, "exchange": estimate.exchange, "sync": estimate.sync}
    rows = {**parts, "total": estimate.cycles}
    return [[name, f"{cycles:,}", "cycles"] for name, cycles in rows.items()]


def graph_counts(profile: "ChipProfile") -> dict[str, int]:
    return {
        "vertices": profile.vertices,
        "edges": profile.edges,
        "variables": len(profile.trace.allocations),
        "compute sets": sum(bool(item.step.codelets) for item in profile.steps),
    }


def summary_lines(profile: "ChipProfile") -> Iterator[str]:
    """The profile summary: the target, the graph's size, the memory, and each step's cycles."""
    chip, estimate = profile.chip, profile.estimate
    yield f"Target: {chip_text(chip)}"
    yield from ("", "Graph:")
    yield from table_lines("<>", [[name, f"{n:,}"] for name, n in graph_counts(profile).items()])
    yield from ("", "Memory, in bytes, with each tile at its fullest:")
    categories = {**profile.categories, "total": profile.bytes}
    rows = [[name, f"{b.sum():,}", f"{b[profile.fullest]:,}"] for name, b in categories.items()]
    yield from table_lines("<>>", [["", "all tiles", "fullest tile"], *rows])
    yield (
        f"  The fullest is {profile.tile_name(profile.fullest)}, with {estimate.fullest_tile:,} "
        f"of {chip.spec.tile_bytes:,} bytes."
    )
    yield from ("", "Tiles by the bytes that they need:")
    yield from _histogram(profile)
    yield from ("", f"Cycles ({ESTIMATES}):")
    time = ["time", f"{estimate.cycles / chip.spec.hertz * 1e6:,.1f}", "microseconds"]
    yield from table_lines("<><", [*_cycle_rows(estimate), time])
    yield from ("", "Steps, with the estimated cycles of one execution:")
    heading = ["", "times", "sync", "exchange", "compute", "tiles", "bytes moved", "step"]
    steps = [
        [
            f"{number}.",
            *(f"{n:,}" for n in (s.step.times, s.sync, s.exchange, s.compute)),
            *(f"{s.tiles:,}", f"{s.moved_bytes:,}", f"{s.step.label} ({s.step.kinds})"),
        ]
        for number, s in enumerate(profile.steps, 1)
    ]
    yield from table_lines(">>>>>>><", [heading, *steps])


def _histogram(profile: "ChipProfile") -> list[str]:
    least = int(profile.bytes.min())
    width = (int(profile.bytes.max()) - least) // _BINS + 1
    counts: list[int] = np.bincount((profile.bytes - least) // width).tolist()
    rows = [
        [
            f"{least + n * width:,} to",
            f"{least + (n + 1) * width - 1:,}",
            str(count),
            "#" * ceil_div(_BAR * count, max(counts)),
        ]
        for n, count in enumerate(counts)
    ]
    return table_lines(">>><", rows)


def range_text(numbers: range) -> str:
    return f"{numbers.start} to {numbers.stop - 1}" if len(numbers) > 1 else str(numbers.start)


def storage_lines(profile: "ChipProfile") -> Iterator[str]:
    """A table of the allocations, the largest first, with their tiles and live ranges."""
    yield from ("", "Variable storage:")
    numbers = np.array([item.step.number for item in profile.steps], np.int64)
    rows = [["bytes", "most on a tile", "device", "tiles", "live at steps", "name"]]
    for allocation in sorted(profile.trace.allocations, key=lambda s: -s.size * s.itemsize):
        mapping = allocation.mapping
        first, stop = np.searchsorted(
            numbers, [allocation.live_range.start, allocation.live_range.stop]
        ).tolist()
        rows.append(
            [
                f"{allocation.size * allocation.itemsize:,}",
                f"{profile.memory.bytes_of(allocation).max():,}",
                str(mapping.device),
                range_text(mapping.tiles(allocation.size)),
                "always" if allocation.is_variable else range_text(range(first + 1, stop + 1)),
                allocation.name,
            ]
        )
    yield from table_lines(">>><<<", rows)
