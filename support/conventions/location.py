"""The locations of tensors. Options, passes and sessions all decide by these rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from math import prod
from typing import Any, Literal, Self

from ..checks import check_fields, one_of, whole_number
from ..dtypes import StaticShape
from ..errors import OptionError
from .training import is_accumulator, weight_of

IoSchedule = Literal["preload", "on-demand"]
TileSet = Literal["compute", "io"]
PhaseSchedule = Literal["interleaving", "batch", "batch-clustered-io"]

DEFAULT_GAP = 2


@dataclass(frozen=True)
class Location:
    """The storage of a tensor, or of a class of tensors, while it is not in use."""

    remote: bool = False
    """Whether it lies on disk, and is in memory only in the phases that use it."""

    io: IoSchedule | None = None
    """The time of its loads. None is `"on-demand"` for optimizer state, and else `"preload"`."""

    load_tiles: TileSet = "compute"
    """The tiles on which its loads land and its stores start, if there are IO tiles."""

    storage_tiles: TileSet = "compute"
    """The tiles on which the optimizer updates it, if there are IO tiles."""

    sharded: bool = False
    """Whether each replica holds only a slice of it."""

    min_remote_elements: int = 2
    """The size below which a tensor of the class stays in memory."""

    min_sharded_elements: int = 8192
    """The size below which a tensor of the class is not sharded."""

    gap: int = DEFAULT_GAP
    """The most phases between two uses over which a remote tensor stays in memory."""

    def __post_init__(self) -> None:
        tiles, count = one_of(TileSet), partial(whole_number, least=0)
        checks = {"io": one_of(IoSchedule), "load_tiles": tiles, "storage_tiles": tiles}
        checks |= {"min_remote_elements": count, "min_sharded_elements": count, "gap": count}
        check_fields(self, checks)

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> Self:
        """The location with these fields, as a TOML table gives them."""
        known = [item.name for item in fields(cls)]
        if unknown := [key for key in table if key not in known]:
            raise OptionError(f"a location has no {unknown[0]!r}; it has: {', '.join(known)}")
        return cls(**table)

    @classmethod
    def parse(cls, word: str) -> Self:
        """The inverse of `word`."""
        parts = (part.partition("=") for part in word.split("+") if part)
        return cls.of(
            {
                name: (int(text) if text.isdecimal() else text) if has_value else True
                for name, has_value, text in parts
            }
        )

    @property
    def word(self) -> str:
        """The fields that are not the defaults, as IR and passes take them: `remote+io=preload`."""
        values = ((item, getattr(self, item.name)) for item in fields(self))
        return "+".join(
            item.name if value is True else f"{item.name}={value}"
            for item, value in values
            if value != item.default
        )


def is_optimizer_state(name: str) -> bool:
    return weight_of(name) is not None and not is_accumulator(name)


@dataclass(frozen=True)
class Locations:
    """The location of each class of tensors, and of the tensors that have one of their own."""

    weights: Location = Location()
    activations: Location = Location()
    optimizer_state: Location = Location()
    accumulators: Location = Location()
    own: Mapping[str, Location] = field(default_factory=dict[str, Location])
    sharded_state: int = 0
    """The size up to which optimizer state and accumulators are sharded in any case."""

    @property
    def are_default(self) -> bool:
        return self == Locations()

    @property
    def smallest_shard(self) -> int | None:
        """The fewest elements that a sharded variable has, or None if nothing is sharded."""
        classes = self.weights, self.optimizer_state, self.accumulators
        sizes = [location.min_sharded_elements for location in classes if location.sharded]
        sizes += (at.min_sharded_elements for at in classes[1:] if self.sharded_state)
        return min([*sizes, *(0 for at in self.own.values() if at.sharded)], default=None)

    def of_variable(self, name: str, shape: StaticShape) -> Location:
        """A variable's location. Scalars, such as the step and the rate, always stay in memory."""
        if not shape:
            return Location()
        if weight_of(name) is None:
            return self._choose(name, prod(shape), self.weights, "preload")
        is_state = is_optimizer_state(name)
        of_class = self.optimizer_state if is_state else self.accumulators
        if prod(shape) <= self.sharded_state:
            of_class = replace(of_class, sharded=True)
        return self._choose(name, prod(shape), of_class, "on-demand" if is_state else "preload")

    def of_activation(self, name: str | None, size: int) -> Location:
        if size <= 1 and name not in self.own:
            return Location()
        return self._choose(name, size, self.activations, "preload")

    def _choose(self, name: str | None, size: int, of_class: Location, io: IoSchedule) -> Location:
        """The tensor's own location, which is final, or else its class's. An empty one stays."""
        own = None if name is None else self.own.get(name)
        chosen = own or of_class
        limits = chosen.min_remote_elements, chosen.min_sharded_elements
        may_move, may_shard = (size >= (1 if own else max(limit, 1)) for limit in limits)
        remote, sharded = chosen.remote and may_move, chosen.sharded and may_shard
        if not (remote or sharded):
            return Location(storage_tiles=chosen.storage_tiles)
        return replace(chosen, remote=remote, sharded=sharded, io=chosen.io or of_class.io or io)
