"""Measures where a run's time goes, by the model's own node names."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..support.dims import evaluate
from ..support.dtypes import Array
from .programs import ProgramCache

_SECONDS = 0.5
_MOST_RUNS = 100


@dataclass
class NodeTime:
    """The steps that stem from one node. Ops fused into its kernel count as its own."""

    label: str
    kernels: list[str] = field(default_factory=list[str])
    seconds: float = 0
    flops: int = 0


@dataclass(frozen=True)
class Profile:
    """The mean time of each node over so many runs."""

    runs: int
    nodes: list[NodeTime]
    """The nodes, with the slowest first."""

    @property
    def seconds(self) -> float:
        return sum(node.seconds for node in self.nodes)

    @property
    def flops(self) -> int:
        return sum(node.flops for node in self.nodes)


def profile(programs: ProgramCache, feed: Mapping[str, Array]) -> Profile:
    """Times one feed over many runs. Run it once before, as a first run pays for page faults."""
    program = programs.specialize(feed).program
    steps = program.executable.steps
    seconds = np.zeros(len(steps))
    runs, deadline = 0, time.perf_counter() + _SECONDS
    while runs == 0 or (runs < _MOST_RUNS and time.perf_counter() < deadline):
        program.run(feed, seconds)
        runs += 1

    nodes: dict[str, NodeTime] = {}
    for step, spent in zip(steps, seconds.tolist(), strict=True):
        # Steps that prepare weights are not part of a run, nor is a branch that is not taken.
        if not spent:
            continue
        node = nodes.setdefault(step.label, NodeTime(step.label))
        node.seconds += spent / runs
        node.flops += evaluate(step.flops, program.sizes)
        if step.kernel not in node.kernels:
            node.kernels.append(step.kernel)
    return Profile(runs, sorted(nodes.values(), key=lambda node: -node.seconds))
