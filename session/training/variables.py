"""The variables that training changes, as whole tensors wherever their shards lie."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ...protocol.lora import LoRA
from ...runtime.executable import Variable
from ...runtime.machine import Machine
from ...runtime.replicas import Replicas
from ...runtime.storage.state import ChunkedValue
from ...support.conventions.draws import RUN_NUMBER, RUN_SEED
from ...support.conventions.location import Locations
from ...support.conventions.lora import Adaptation
from ...support.conventions.training import (
    ACTIVE,
    FLUSH,
    RATE,
    REPLICA,
    SEED,
    STEP,
    TOTAL_STEPS,
    WARMUP_STEPS,
    WINDOW_WEIGHT,
    weight_of,
)
from ...support.dtypes import FLOAT64, INT64, Array, is_float
from ...support.errors import Error
from .shards import as_held, whole_value, write_on_first

SAVED_SCALARS = {STEP: INT64, SEED: INT64, RATE: FLOAT64}
_SCHEDULE = {WARMUP_STEPS: INT64, TOTAL_STEPS: INT64}
"""The scalars that follow the optimizer given, so that a resumed run can be made longer."""

UNSAVED = {*_SCHEDULE, ACTIVE, FLUSH, REPLICA, RUN_SEED, RUN_NUMBER}

Values = Mapping[str, ChunkedValue]


class AdaptedWeights(NamedTuple):
    """A model and its adapter, as far as they have trained."""

    lora: LoRA | None
    """The settings of the adapter, unless it came from a folder."""

    adaptation: Adaptation
    stored: Values
    """The model's own tensors."""

    present: Values
    """The adapter's tensors, and all others that have trained."""


class TrainingVariables:
    """The weights, the optimizer's state and the scalars of one replica's machine."""

    def __init__(self, machine: Machine, replicas: Replicas, locations: Locations):
        """Declares the scalars. `locations` say which variables are sharded."""
        self._machine, self._replicas, self._locations = machine, replicas, locations
        scalars = (SAVED_SCALARS | _SCHEDULE | {ACTIVE: INT64}).items()
        machine.state.declare([Variable(n, (), dtype, 0, False, b"") for n, dtype in scalars])

    @property
    def declared(self) -> Mapping[str, Variable]:
        return self._machine.state.mutable

    def scalar(self, name: str) -> Array:
        """A scalar's own storage, which the next step reads."""
        storage = self._machine.state.get(name)
        assert storage is not None
        return storage

    def as_held(self, variable: Variable) -> Variable:
        """A whole variable as this replica holds it, which may be a shard."""
        if (known := self.declared.get(variable.name)) and known.sharding:
            return replace(variable, shape=known.shape, sharding=known.sharding)
        return as_held(variable, self._locations, self._replicas.count)

    def sharded(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.declared and self.declared[name].sharding]

    def values(self, names: Iterable[str]) -> dict[str, ChunkedValue]:
        """The variables' values, which are whole even where they are sharded."""
        value_of, variables = self._machine.state.value_of, (self.declared[n] for n in names)
        return {x.name: whole_value(x, value_of(x), self._replicas) for x in variables}

    def weights(self) -> dict[str, ChunkedValue]:
        """The model's own part of the state."""
        state, scalars = self.declared, {*SAVED_SCALARS, *UNSAVED, WINDOW_WEIGHT}
        return self.values(n for n in state if n not in scalars and weight_of(n) not in state)

    def overflowed_weight(self) -> str | None:
        """A weight that is NaN or infinite on this replica. Minus infinity may be a mask."""
        for name in self.weights():
            value = self._machine.state.value_of(self.declared[name])
            chunks = value.chunks() if is_float(value.dtype) and value.nbytes else ()
            if not all(chunk.max() < math.inf for chunk in chunks):
                return name
        return None

    def write(self, write: Callable[[Values], None], values: Values, verb: str) -> None:
        """Has the first replica `write` the values, unless a weight has overflowed."""
        with self._replicas.together():
            step = int(self.scalar(STEP))
            if name := self.overflowed_weight():
                raise Error(
                    f"after step {step} the weight {name!r} is NaN or infinite, so nothing was "
                    f"{verb}; check the data, lower the learning rate or clip gradients"
                )
            purpose = f"having step {step} {verb}"
            write_on_first(write, values, self.sharded(values), self._replicas, purpose)
