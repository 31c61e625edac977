"""The observation of a module from outside, step by step: its outputs, gradients and state."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from math import prod
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.exchange import transfers
from ...dialects.exchange.collectives import replicas_of
from ...dialects.module import entry_of, symbols_of
from ...dialects.reference.interpreter import Interpreter
from ...dialects.types import encoding_of
from ...lowering.numba import emit
from ...passes.analysis import AliasAnalysis
from ...passes.analysis.levels import is_tile_ir
from ...passes.utils.streams import streams_to_host
from ...runtime.cache import Cache
from ...runtime.executable import Executable
from ...runtime.machine import Machine
from ...support.conventions.replicas import Collective, Peers, in_lockstep
from ...support.dtypes import Array
from ..driver import lowered

Arrays = dict[str, Array]


class Observable(StrEnum):
    """The kinds of tensor that a pass must preserve."""

    OUTPUT = "output"
    GRADIENT = "gradient of"
    VARIABLE = "variable"
    BUFFER = "remote buffer"


class Subject(NamedTuple):
    """A tensor that a pass must preserve. Its name stays the same through all passes."""

    kind: Observable
    name: str

    def __str__(self) -> str:
        return f"the {self.kind} {self.name!r}"


Observation = dict[Subject, Array]
"""The value of each subject after one step."""


@dataclass(frozen=True)
class _Runner:
    """One replica, in the interpreter or on a machine."""

    step: Callable[[Arrays], Observation]
    read: Callable[[transfers.RemoteSymbol], Array]


class ObservedModule:
    """A copy of a module that is ready to run: graph IR with host streams, or allocated tile IR."""

    def __init__(self, module: ModuleOp):
        self.is_tile = is_tile_ir(module)
        self.module = lowered(module) if self.is_tile else module.clone()
        if not self.is_tile:
            streams_to_host(self.module)
        aliases, entry = AliasAnalysis(self.module), entry_of(self.module)
        written = (
            {a.place.root for a in aliases.accesses(entry) if a.writes} if entry else set[str]()
        )
        self.declared: set[Subject] = set()
        self.state: dict[Subject, transfers.RemoteSymbol] = {}
        """The variables and the user's remote buffers that a step may write."""
        for symbol, op in aliases.symbols.items():
            if isinstance(op, graph.VariableLike) and encoding_of(op.type) is None:
                subject = Subject(Observable.VARIABLE, op.variable_name)
            elif isinstance(op, transfers.BufferOp) and transfers.SPILL not in op.attributes:
                subject = Subject(Observable.BUFFER, op.buffer_name)
            else:
                continue
            self.declared.add(subject)
            if symbol in written:
                self.state[subject] = op

    def is_same_as(self, other: "ObservedModule") -> bool:
        """Whether the two have the same ops. xDSL's comparison leaves out the results' types."""
        if not self.module.body.is_structurally_equivalent(other.module.body):
            return False
        pairs = zip(self.module.walk(), other.module.walk(), strict=True)
        return all(mine.result_types == theirs.result_types for mine, theirs in pairs)

    def run(
        self,
        feeds: Sequence[Arrays],
        is_done: Callable[[Sequence[Observation]], bool] = lambda _: False,
    ) -> list[Observation]:
        """The first replica's observations at the start and after each step, with shards joined.

        All replicas get the same `feeds`.
        """
        executable = emit(self.module).compile(Cache()) if self.is_tile else None

        def replica(peers: Peers) -> list[Observation]:
            opened = (
                _on_machine(executable, peers) if executable else _interpreted(self.module, peers)
            )
            with opened as runner:
                observations = [self._read_state(runner, peers)]
                for inputs in feeds:
                    observations.append(runner.step(inputs) | self._read_state(runner, peers))
                    # The first replica decides, so that all stop together.
                    if _gathered(np.array(is_done(observations)), peers)[0]:
                        break
                return observations

        return in_lockstep(replicas_of(self.module), replica)[0]

    def _read_state(self, runner: _Runner, peers: Peers) -> Observation:
        observation: Observation = {}
        for subject, op in self.state.items():
            observation[subject] = array = np.array(runner.read(op))
            if isinstance(op, graph.VariableLike) and op.sharding:
                whole = op.whole_shape
                observation[subject] = _gathered(array, peers)[: prod(whole)].reshape(whole)
        return observation


@contextmanager
def _interpreted(module: ModuleOp, peers: Peers) -> Generator[_Runner]:
    interpreter, symbols = Interpreter(module, peers=peers), symbols_of(module)

    def step(inputs: Arrays) -> Observation:
        observation = _outputs(interpreter.run(inputs))
        for symbol, gradient in interpreter.gradients.items():
            weight = symbols[symbol]
            assert isinstance(weight, graph.VariableLike)
            observation[Subject(Observable.GRADIENT, weight.variable_name)] = gradient
        return observation

    def read(op: transfers.RemoteSymbol) -> Array:
        is_buffer = isinstance(op, transfers.BufferOp)
        return (interpreter.buffer if is_buffer else interpreter.variable)(op.sym_name.data)

    with np.errstate(all="ignore"):
        yield _Runner(step, read)


@contextmanager
def _on_machine(executable: Executable, peers: Peers) -> Generator[_Runner]:
    with closing(Machine(peers=peers)) as machine:
        program = machine.load(executable)
        buffers = {buffer.name: buffer for buffer in executable.remote.buffers}

        def read(op: transfers.RemoteSymbol) -> Array:
            if isinstance(op, transfers.BufferOp):
                return machine.state.remote.buffers([buffers[op.buffer_name]])[0].mapped()
            value = machine.state.value(op.variable_name)
            assert value is not None
            return value.copy()

        yield _Runner(lambda inputs: _outputs(program.run(inputs)), read)


def _outputs(arrays: Mapping[str, Array]) -> Observation:
    return {Subject(Observable.OUTPUT, name): array for name, array in arrays.items()}


def _gathered(array: Array, peers: Peers) -> Array:
    """The elements of all replicas' arrays, in the order of their ranks."""
    result = np.empty(array.size * peers.count, array.dtype)
    peers.exchange(Collective.ALL_GATHER, array.reshape(-1), result)
    return result
