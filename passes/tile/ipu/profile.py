"""The memory of each tile and the estimated cycles of each step, for a mapped program."""

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ....dialects import tile
from ....support.chips import Estimate
from ....support.errors import BudgetError
from ...base import Pass
from ...needs import TILE_IR
from .exchange import StepLoad
from .memory import TileMemory
from .trace import ExecutionTrace, TraceStep


@dataclass(frozen=True)
class StepProfile:
    """The cycles of one execution of a step, each part as long as on its slowest tile."""

    step: TraceStep
    compute: int
    exchange: int
    sync: int
    tiles: int
    moved_bytes: int


class ChipProfile:
    """The estimated cycles of a mapped module's steps, and the peak memory of each tile."""

    def __init__(self, module: ModuleOp):
        self.trace = trace = ExecutionTrace(module)
        self.chip, self.memory = trace.chip, TileMemory(trace)
        self.steps: list[StepProfile] = []
        self.vertices = self.edges = 0
        live, temporary, self.peak_steps = (self.memory.zeros() for _ in range(3))
        for step in trace.steps:
            load, now = StepLoad(step, self.memory), self.memory.live(step.number)
            is_higher = now + load.temporary > live + temporary
            live[is_higher], temporary[is_higher] = now[is_higher], load.temporary[is_higher]
            self.peak_steps[is_higher] = step.number
            self.vertices, self.edges = self.vertices + load.vertices, self.edges + load.edges
            if not step.only_waits:
                cycles = load.compute_cycles, load.exchange_cycles, load.sync_cycles
                busy = int(np.count_nonzero(load.compute))
                self.steps.append(StepProfile(step, *cycles, busy, int(load.received.sum())))
        self.categories = {
            **self.memory.fixed,
            "variables, not always live": live,
            "exchange buffers": temporary,
        }
        """The bytes of each category on each tile, at the step at which that tile is fullest."""

        self.bytes = self.memory.base + live + temporary
        self.fullest = int(self.bytes.argmax())

    @property
    def estimate(self) -> Estimate:
        return Estimate(
            compute=sum(item.compute * item.step.times for item in self.steps),
            exchange=sum(item.exchange * item.step.times for item in self.steps),
            sync=sum(item.sync * item.step.times for item in self.steps),
            fullest_tile=int(self.bytes[self.fullest]),
        )

    def tile_name(self, number: int) -> str:
        device, within = divmod(number, self.chip.tiles)
        name = f"{'IO tile' if within not in self.chip.tile_set() else 'tile'} {within}"
        devices = self.memory.devices
        return name if devices == [0] else f"{name} of device {devices[device]}"

    @property
    def fits(self) -> bool:
        return int(self.bytes[self.fullest]) <= self.chip.spec.tile_bytes

    def check_memory(self) -> None:
        if not self.fits:
            raise BudgetError(self.overflow())

    def overflow(self) -> str:
        """The message for a program that does not fit, which describes the fullest tile."""
        available, number = self.chip.spec.tile_bytes, self.fullest
        step = self.trace.steps[int(self.peak_steps[number])]
        live = (each for each in self.trace.allocations if step.number in each.live_range)
        shares = [(int(self.memory.bytes_of(s)[number]), s.name) for s in live]
        shares.append((int(self.categories["exchange buffers"][number]), "exchange buffers"))
        (most, name), overfull = max(shares), np.count_nonzero(self.bytes > available)
        return (
            f"out of tile memory on {self.chip.target}: {self.tile_name(number)} needs "
            f"{self.bytes[number]} bytes, and {available} are available "
            f"({overfull} of {len(self.bytes)} tiles are overfull). "
            f"It is fullest at {step.label!r}, and most goes to {name} ({most} bytes); "
            "use smaller tensors or more tiles, or keep some tensors off the chip"
        )


@dataclass(frozen=True)
class EstimatePass(Pass):
    """Afterwards every tile's memory is known to suffice, and the module has `abele.estimate`.

    Exchange follows from the mappings: a tile is sent what its box needs and it is not home to,
    and sends results to their homes. One overfull tile fails the pass, with exit code 77.
    """

    name = "tile-estimate"
    needs = (TILE_IR,)
    is_essential = True

    def rewrite(self, module: ModuleOp) -> None:
        profile = ChipProfile(module)
        profile.check_memory()
        tile.EstimateAttr(profile.estimate).put_on(module)
