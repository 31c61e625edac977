"""The memory that allocated tile IR takes, which confirms a plan or refutes it."""

from dataclasses import dataclass
from typing import Self

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects import tile
from ...dialects.module import entry_of, symbols_of
from ...dialects.types import bytes_of
from ...passes.analysis.calls import callees_first, dependencies_first, symbols_used_by
from ...passes.tile.allocate import frame_bytes


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    variables: int
    scratch: int
    total: int
    """With the inputs and outputs, and at the worst moment of a run or of loading."""

    largest: tuple[int, str]
    """The size and the name of the largest variable or stream."""

    @classmethod
    def of(cls, module: ModuleOp) -> Self:
        main, symbols, frames = entry_of(module), symbols_of(module), dict[str, int]()
        if main is None:
            return cls(0, 0, 0, (0, ""))
        for function in callees_first(symbols):
            frames[function.sym_name.data] = frame_bytes(function, frames)
        streams = {
            op.resource: bytes_of(op.result) for op in main.walk() if isinstance(op, tile.StreamOp)
        }
        resident = _variables_of(main, symbols)
        variables, scratch = sum(bytes_of(v.type) for v in resident), frames[main.sym_name.data]
        inputs = sum(size for stream, size in streams.items() if stream.is_input)
        loading = _ingredients(main, symbols, frames) + inputs
        named = [(size, stream.stream) for stream, size in streams.items()]
        named += ((bytes_of(v.type), v.variable_name) for v in resident)
        total = variables + max(scratch + sum(streams.values()), loading)
        return cls(variables, scratch, total, max(named, default=(0, "")))


def _variables_of(function: Operation, symbols: dict[str, Operation]) -> set[tile.VariableOp]:
    """Those in memory that it uses, itself or through calls."""
    found: set[tile.VariableOp] = set()
    for name in {name for _, name in symbols_used_by(function)}:
        if isinstance(used := symbols[name], func.FuncOp):
            found |= _variables_of(used, symbols)
        elif isinstance(used, tile.VariableOp) and not used.remote:
            found.add(used)
    return found


def _ingredients(main: func.FuncOp, symbols: dict[str, Operation], frames: dict[str, int]) -> int:
    """The most that an initializer takes, with the variables that only initializers read."""
    seen, held, peak = _variables_of(main, symbols), 0, 0
    passing: set[tile.VariableOp] = set()
    # Backwards, a variable arrives with its last reader and leaves where it is made.
    for op in reversed(dependencies_first(symbols, [main.sym_name.data])):
        if isinstance(op, tile.VariableOp) and op in seen:
            names = [name for _, name in symbols_used_by(op)]
            new = {v for name in names for v in _variables_of(symbols[name], symbols)} - seen
            seen, passing = seen | new if new else seen, passing | new
            held += sum(bytes_of(v.type) for v in new)
            peak = max(peak, held + sum(frames[name] for name in names))
            held -= bytes_of(op.type) if op in passing else 0
    return peak
