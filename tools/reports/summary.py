"""A forecast in figures and in words."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from math import prod
from typing import NamedTuple

from ...protocol.options import Options
from ...runtime.cache import spill_folder
from ...runtime.executable import Stream, Variable
from ...runtime.requirements import mutable_bytes
from ...runtime.storage.initial_values import starts_as_zeros
from ...session.forecast import Forecast
from ...session.generation.forecast import GenerationForecast
from ...support.conventions.training import weight_of
from ...support.dims import Symbol, substitute, symbols_in, upper
from ...support.files.ranges import FileRange
from ...support.messages import shape_text
from ...support.sizes import as_budget, byte_size
from ...support.system.cpu import usable_cores
from ..terminal import show, show_table


class Job(NamedTuple):
    """The length of the planned job, and what it writes."""

    steps: int
    checkpoints: int
    trains: bool
    adapts: bool = False
    """Whether what it trains and writes is an adapter."""


class Row(NamedTuple):
    """A line of one of the report's tables."""

    name: str
    value: str
    remark: str = ""


@dataclass(frozen=True)
class Summary:
    """The report of `abele plan`, as tables or as figures for JSON."""

    model: str
    forecast: Forecast
    job: Job
    options: Options
    model_bytes: int
    generation: GenerationForecast | None = None

    def figures(self) -> dict[str, object]:
        """The figures as `--json` prints them."""
        forecast, timeline = self.forecast, self.forecast.timeline
        return {
            **(asdict(self.generation) if self.generation else {}),
            "peak_bytes": forecast.peak,
            "peak_parts": forecast.parts,
            "budget_bytes": forecast.budget,
            "minimum_bytes": forecast.minimum,
            "disk_bytes": forecast.spill,
            "read_bytes": timeline.read_bytes,
            "written_bytes": timeline.written_bytes,
            "resident_bytes": forecast.executable.state_bytes,
            "optimizer_state_bytes": self._optimizer_bytes,
            "replicas": forecast.executable.network.replicas,
            "network_bytes": forecast.executable.network.sent_bytes,
            "flops": timeline.flops,
            "step_seconds": timeline.seconds,
            "steps": self.job.steps,
            "total_written_bytes": self._total_written,
            "sizes": {each.name: [each.low, each.high] for each in self._symbols},
            "restarts": [
                {
                    "size": x.symbol,
                    "change": x.change,
                    "fixed": x.is_fixed,
                    "reason": x.obstacle.reason,
                }
                for x in forecast.rung.restarts
            ],
        }

    def show(self) -> None:
        for number, (heading, rows) in enumerate(self.sections().items()):
            if number:
                show()
            show(heading)
            show_table("<<<" if heading in ("Program", "Sizes") else "<><", rows)

    def sections(self) -> dict[str, list[Row]]:
        return {
            **({"Generation": _generation(self.generation)} if self.generation else {}),
            "Program": self._program(),
            **({"Sizes": sizes} if (sizes := self._sizes()) else {}),
            "Memory": self._memory(),
            "Each step": self._step(),
            "Disk": self._disk(),
        }

    def _program(self) -> list[Row]:
        executable = self.forecast.executable
        streams = [*_streams("input", executable.inputs), *_streams("output", executable.outputs)]
        rows = [*streams, Row("threads", str(self.options.threads or usable_cores()))]
        if (replicas := executable.network.replicas) > 1:
            rows.append(Row("replicas", str(replicas), "memory, steps and spill space are one's"))
        return rows

    @property
    def _symbols(self) -> list[Symbol]:
        streams = (stream.shape for stream in self.forecast.executable.inputs)
        shapes = *self.forecast.rung.shapes.values(), *streams
        return symbols_in(size for shape in shapes for size in shape)

    def _sizes(self) -> list[Row]:
        rung = self.forecast.rung
        rows = [Row(each.name, f"open in {each.low}:{each.high}") for each in self._symbols]
        return rows + [Row(x.symbol, x.change, x.obstacle.reason) for x in rung.restarts]

    def _memory(self) -> list[Row]:
        forecast = self.forecast
        budget = "none" if forecast.budget is None else byte_size(forecast.budget)
        return [
            Row("budget", budget),
            Row("peak", byte_size(forecast.peak), "with empty caches"),
            *(Row(f"  {name}", byte_size(size)) for name, size in forecast.parts.items()),
            Row("smallest budget", as_budget(forecast.minimum), f"set by {forecast.cause}"),
        ]

    def _step(self) -> list[Row]:
        timeline, resident = self.forecast.timeline, self.forecast.executable.state_bytes
        shares = f"{duration(timeline.compute_seconds)} of work"
        if timeline.disk_seconds:
            shares += f", {duration(timeline.disk_seconds)} of transfers"
        return [
            Row("resident", byte_size(resident), "weights and state that stay in memory"),
            Row("read", byte_size(timeline.read_bytes)),
            Row("written", byte_size(timeline.written_bytes)),
            *self._network(),
            Row("FLOPs", f"{timeline.flops:,}"),
            Row("time", duration(timeline.seconds), f"{shares}, on a typical machine"),
        ]

    def _network(self) -> list[Row]:
        if not (network := self.forecast.executable.network).collectives:
            return []
        remark = f"in {len(network.collectives):,} collectives; the time leaves this out"
        return [
            Row("optimizer state", byte_size(self._optimizer_bytes), "resident or streamed"),
            Row("network", byte_size(network.sent_bytes), f"sent and also received, {remark}"),
        ]

    def _disk(self) -> list[Row]:
        spill, job = self.forecast.spill, self.job
        place = f"in {spill_folder(self.options.spill_dir)}" if spill else ""
        rows = [Row("spill space", byte_size(spill), place)]
        if job.checkpoints:
            remark = f"written {job.checkpoints:,} times" if job.checkpoints > 1 else ""
            rows.append(Row("checkpoint", byte_size(self._checkpoint_bytes), remark))
        if job.trains:
            name = "adapter" if job.adapts else "trained model"
            rows.append(Row(name, byte_size(self._output_bytes)))
        length = f"{job.steps:,} step{'s' * (job.steps != 1)}"
        remark = f"in {length}, about {duration(job.steps * self.forecast.timeline.seconds)}"
        return [*rows, Row("written in all", byte_size(self._total_written), remark)]

    @property
    def _optimizer_bytes(self) -> int:
        executable = self.forecast.executable
        variables = executable.variables + executable.remote.variables
        return _total(v for v in variables if not v.frozen and weight_of(v.name))

    @property
    def _output_bytes(self) -> int:
        """The size of the adapter, or of the model with its trained 16-bit weights in f32."""
        if self.job.adapts:
            return self._checkpoint_bytes - self._optimizer_bytes
        executable, grown = self.forecast.executable, dict[str, int]()
        for v in executable.variables + executable.remote.variables:
            if not v.frozen and isinstance(v.source, FileRange) and v.source.stored is not None:
                stored = v.whole_bytes // v.dtype.itemsize * v.source.stored.itemsize
                grown[v.name] = v.whole_bytes - stored
        return self.model_bytes + sum(grown.values())

    @property
    def _checkpoint_bytes(self) -> int:
        return mutable_bytes([self.forecast.executable])

    @property
    def _total_written(self) -> int:
        executable, job = self.forecast.executable, self.job
        remote = executable.remote.variables
        total = job.steps * self.forecast.timeline.written_bytes
        total += _total(v for v in remote if not v.frozen and not starts_as_zeros(v))
        if job.trains:
            return total + job.checkpoints * self._checkpoint_bytes + self._output_bytes
        # Results are collected in a scratch file, and then copied into place.
        outputs = sum(
            upper(substitute(prod(stream.shape), self.forecast.rung.sizes)) * stream.dtype.itemsize
            for stream in executable.outputs
        )
        return total + 2 * job.steps * outputs


def _generation(expected: GenerationForecast) -> list[Row]:
    return [
        Row("tokens a second", f"{expected.tokens_per_second:,.2f}", "on a typical machine"),
        Row("  of a prompt", f"{expected.prompt_tokens_per_second:,.2f}"),
        Row(
            "context", f"{expected.context:,}", f"with a cache of {byte_size(expected.cache_bytes)}"
        ),
        Row("longest context", f"{expected.longest_context:,}", "that the model and memory allow"),
    ]


def _total(variables: Iterable[Variable]) -> int:
    return sum(variable.nbytes for variable in variables)


def duration(seconds: float) -> str:
    units = (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1), ("ms", 1e-3, 1))
    for unit, length, least in units:
        if seconds >= least * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds * 1e6:.1f} us"


def _streams(kind: str, streams: Iterable[Stream]) -> list[Row]:
    """The rows of inputs or outputs. Those that only a layer's number tells apart share one."""
    families: dict[tuple[str, str], list[str]] = {}
    for stream in streams:
        pattern = re.sub(r"\.\d+\.", ".N.", stream.name)
        described = f"{stream.dtype} {shape_text(stream.shape)}"
        families.setdefault((pattern, described), []).append(stream.name)
    return [
        Row(kind, names[0] if len(names) == 1 else f"{pattern} ({len(names)})", described)
        for (pattern, described), names in families.items()
    ]
