"""A forecast as one HTML page, which loads nothing and runs no script."""

import html
from collections.abc import Iterable, Mapping, Sequence
from math import log2, log10

from ...protocol.results import TimeSlice
from ...runtime.requirements import MemoryRequirements
from ...support.sizes import MIB, byte_size
from ..terminal import printable
from .summary import Row, Summary, duration

_LEFT, _RIGHT, _WIDTH = 84, 936, 960
_LARGEST_LISTED = 12

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2128; --faint: #59636e; --rule: #d8dee4;
  --paper: #fff; --fixed: #b4bcc6; --state: #3d7fc4; --streams: #8f6fc0; --scratch: #e8a33d;
  --compute: #3a9a6c; --read: #3d7fc4; --write: #d1604f }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --faint: #9aa4af; --rule: #333b45;
  --paper: #12161c; --fixed: #566170 } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 960px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.05rem; margin: 1.8rem 0 .4rem }
.figures { display: flex; flex-wrap: wrap; gap: .5rem 2.5rem; color: var(--faint) }
.figures b { display: block; font-size: 1.35rem; color: var(--ink) }
.chart { overflow-x: auto } svg { width: 100%; min-width: 640px; display: block }
text { font-size: 12px; fill: var(--faint) } line { stroke: var(--rule) }
line.limit { stroke: var(--write); stroke-dasharray: 6 4; stroke-width: 1.5 }
.slice { fill: transparent } .slice:hover { fill: var(--ink); opacity: .3 }
.key { display: flex; flex-wrap: wrap; gap: 0 1.2rem; color: var(--faint); font-size: .9rem }
.key i { display: inline-block; width: .75em; height: .75em; margin-right: .4em }
table { border-collapse: collapse; width: 100% }
td { padding: .2rem .8rem .2rem 0; border-top: 1px solid var(--rule); overflow-wrap: anywhere;
  vertical-align: top; font-variant-numeric: tabular-nums }
td:first-child { width: 32%; white-space: pre-wrap } td:nth-child(2) { width: 24% }
td:last-child { color: var(--faint) }
"""


def page(summary: Summary) -> str:
    forecast, timeline = summary.forecast, summary.forecast.timeline
    title = f"{'Training' if summary.job.trains else 'Running'} {summary.model}"
    figures = {
        "peak memory": byte_size(forecast.peak),
        "smallest budget": byte_size(forecast.minimum),
        "predicted step": duration(timeline.seconds),
        "read each step": byte_size(timeline.read_bytes),
        "written each step": byte_size(timeline.written_bytes),
    }
    boxes = "".join(f"<div><b>{value}</b>{name}</div>" for name, value in figures.items())
    charts = [_memory_chart(summary), _activity_chart(summary)] if timeline.slices else []
    tables = summary.sections() | {
        "The largest tensors in memory": _largest(
            MemoryRequirements.of(forecast.executable).resident
        ),
        "The most traffic in a step": _largest(timeline.traffic),
    }
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<meta http-equiv="Content-Security-Policy"'
            " content=\"default-src 'none'; style-src 'unsafe-inline'\">",
            f"<title>{_text(title)}</title>\n<style>{_STYLE}</style>\n<h1>{_text(title)}</h1>",
            f'<div class="figures">{boxes}</div>',
            *charts,
            *(_table(heading, rows) for heading, rows in tables.items() if rows),
            "</html>\n",
        ]
    )


def _text(text: str) -> str:
    return html.escape(printable(text))


def _table(heading: str, rows: Sequence[Row]) -> str:
    lines = ("".join(f"<td>{_text(cell)}</td>" for cell in row) for row in rows)
    return f"<h2>{heading}</h2>\n<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _largest(sizes: Mapping[str, int]) -> list[Row]:
    ordered = sorted(sizes.items(), key=lambda item: -item[1])
    return [Row(name, byte_size(size)) for name, size in ordered[:_LARGEST_LISTED]]


def _memory_chart(summary: Summary) -> str:
    forecast, (top, bottom) = summary.forecast, (22, 280)
    slices, needs = forecast.timeline.slices, MemoryRequirements.of(forecast.executable)
    layers = {
        ("fixed", "the process itself"): [forecast.baseline] * len(slices),
        ("state", "weights and state"): [needs.variables] * len(slices),
        ("streams", "inputs and outputs"): [needs.inputs + needs.outputs] * len(slices),
        ("scratch", "scratch in use"): [part.scratch for part in slices],
    }
    # A budget far above the peak would flatten the rest.
    shows_budget = forecast.budget is not None and forecast.budget <= 2 * forecast.peak
    name, limit = ("budget", forecast.budget or 0) if shows_budget else ("peak", forecast.peak)

    def height(size: float) -> float:
        return bottom - (bottom - top) * size / limit

    shapes: list[str] = []
    for size in range(0, limit + 1, 1 << int(log2(limit / 4))):
        label = f"{size / (1 << 30):g} GiB" if limit >> 32 else f"{size / MIB:g} MiB"
        shapes += [_rule(height(size)), _label(_LEFT - 8, height(size) + 4, label, "end")]
    levels = [0] * len(slices)
    for (colour, _), sizes in layers.items():
        floor, levels = levels, [level + size for level, size in zip(levels, sizes, strict=True)]
        shapes.append(_band(colour, [*map(height, floor)], [*map(height, levels)]))
    shapes += [_rule(top, "limit"), _label(_RIGHT, top - 7, f"{name} {byte_size(limit)}", "end")]
    tips = (f"{byte_size(n)}, in {_doing(m)}" for n, m in zip(levels, slices, strict=True))
    return _chart("Memory over a step", summary, shapes, bottom, tips, layers)


def _activity_chart(summary: Summary) -> str:
    slices, lane = summary.forecast.timeline.slices, 44
    lanes = {
        ("compute", "computing"): [part.computing for part in slices],
        ("read", "reading"): [part.reading for part in slices],
        ("write", "writing"): [part.writing for part in slices],
    }
    shapes: list[str] = []
    for number, ((colour, name), shares) in enumerate(lanes.items(), 1):
        base = number * lane
        tops = [base - (lane - 10) * share for share in shares]
        shapes += [_rule(base), _label(_LEFT - 8, base - 12, name, "end")]
        shapes.append(_band(colour, [base] * len(tops), tops))
    tips = (
        f"{_doing(m)}: computing {m.computing:.0%}, "
        f"reading {m.reading:.0%}, writing {m.writing:.0%}"
        for m in slices
    )
    return _chart("Compute against IO", summary, shapes, len(lanes) * lane, tips, ())


def _doing(part: TimeSlice) -> str:
    return part.label or "a wait for the disk"


def _chart(
    heading: str,
    summary: Summary,
    shapes: Sequence[str],
    bottom: int,
    tips: Iterable[str],
    key: Iterable[tuple[str, str]],
) -> str:
    """Adds the axis of time, a tip for each part, and the colours' meanings."""
    seconds, count = summary.forecast.timeline.seconds, len(summary.forecast.timeline.slices)
    decade = 10.0 ** (log10(seconds / 8) // 1)
    tick = next(n * decade for n in (1, 2, 5, 10) if seconds / (n * decade) <= 8)
    unit, length = ("s", 1) if tick > 0.09 else ("ms", 1e-3)
    axis = [
        _label(_x(n * tick / seconds), bottom + 18, f"{n * tick / length:g} {unit}", "middle")
        for n in range(int(seconds / tick) + 1)
    ]
    slices = [
        f'<rect class="slice" x="{_x(n / count):.1f}" width="{(_RIGHT - _LEFT) / count:.2f}" '
        f'height="{bottom}"><title>{_text(tip)}</title></rect>'
        for n, tip in enumerate(tips)
    ]
    meanings = "".join(
        f'<span><i style="background: var(--{colour})"></i>{name}</span>' for colour, name in key
    )
    return (
        f'<h2>{heading}</h2>\n<div class="key">{meanings}</div>\n<div class="chart">'
        f'<svg viewBox="0 0 {_WIDTH} {bottom + 26}" role="img" aria-label="{heading}">'
        f"{''.join([*shapes, *axis, *slices])}</svg></div>"
    )


def _x(share: float) -> float:
    return _LEFT + (_RIGHT - _LEFT) * share


def _rule(y: float, kind: str = "") -> str:
    return f'<line class="{kind}" x1="{_LEFT}" x2="{_RIGHT}" y1="{y:.1f}" y2="{y:.1f}"/>'


def _label(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text}</text>'


def _band(colour: str, floors: Sequence[float], tops: Sequence[float]) -> str:
    """The area between two staircases, which have a step for each part."""
    count = len(tops)
    there = "".join(f"V{y:.1f}H{_x((n + 1) / count):.1f}" for n, y in enumerate(tops))
    back = "".join(f"V{floors[n]:.1f}H{_x(n / count):.1f}" for n in reversed(range(count)))
    return f'<path d="M{_LEFT} {floors[0]:.1f}{there}{back}Z" style="fill: var(--{colour})"/>'
