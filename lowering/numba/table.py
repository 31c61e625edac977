"""The step table: an assembler for the driver's few instructions, and its listing."""

from collections.abc import Collection, Container, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ...runtime.abi import FIRST_STEP_REGISTER, Opcode, SizeOperation
from ...runtime.executable import StepInfo
from ...support.dims import Dim, Size, Symbol, surely, symbols_in
from .size_rows import SizeRow, SizeRows
from .source import Address, Argument, Kernel, Launch

_HEAD_WORDS = 4
"""The words of any row that the driver reads before it looks at the opcode."""

_FORMULAS = {
    SizeOperation.FLOORDIV: "{0} // {1}",
    SizeOperation.MIN: "min({0}, {1})",
    SizeOperation.MAX: "max({0}, {1})",
    SizeOperation.PICK: "{1} if {0} else {2}",
    SizeOperation.LOAD: "*({0})",
}


@dataclass
class TableRow:
    """One instruction of the driver, with the word at which it starts."""

    position: int
    opcode: Opcode
    words: list[int]
    label: str = ""


class StepTable:
    """The driver's program as it is being assembled. `Opcode` says what each row holds.

    Positions count words.
    """

    STOP = 0
    """The position of a row that ends the run."""

    def __init__(self, pauses: bool = False):
        """Starts a table. With `pauses` it stops before each step, so memory can be inspected."""
        self.position = 0
        self.register_names = ["zero", "first step"]
        self.kernels: dict[Kernel, int] = {}
        """Each kernel, with the register for its address."""

        self.steps: list[StepInfo] = []
        self.most_arguments = 0
        self.sizes = SizeRows(self.new_register)
        self._updates: list[tuple[TableRow, int, Collection[Symbol]]] = []
        self._rows: list[TableRow] = []
        self._headings: dict[int, str] = {}
        self._add(Opcode.STOP)
        self.pause_register = self.new_register("next step") if pauses else None

    def new_register(self, name: str) -> int:
        self.register_names.append(name)
        return len(self.register_names) - 1

    def heading(self, text: str) -> None:
        self._headings[self.position] = text

    def _add(self, opcode: Opcode, *words: int) -> TableRow:
        self._rows.append(row := TableRow(self.position, opcode, list(words)))
        self.position += max(1 + len(words), _HEAD_WORDS)
        return row

    def _term(self, argument: Argument) -> tuple[int, int]:
        if isinstance(argument, Kernel):
            if argument not in self.kernels:
                self.kernels[argument] = self.new_register(argument.name)
            return self.kernels[argument], 0
        if isinstance(argument, Dim):
            argument = self.sizes.term(argument)
        return (
            (argument.register, argument.offset) if isinstance(argument, Address) else (0, argument)
        )

    def run(self, launch: Launch, step: int, label: str) -> None:
        if self.pause_register is not None:
            self.call(self.STOP, self.pause_register)
        terms = [self._term(argument) for argument in (launch.kernel, *launch.arguments)]
        words = [word for term in terms for word in term]
        self._add(Opcode.RUN, step, len(terms), *self._term(launch.vertices), *words).label = label
        self.most_arguments = max(self.most_arguments, len(terms))

    def set(self, register: int, value: Address, index: int = 0, scale: int = 0) -> TableRow:
        return self._add(Opcode.SET, register, *self._term(value), index, scale)

    def add_multiple(self, address: Address, index: Address, scale: Size, name: str) -> Address:
        """Adds a row that puts `address + index * scale` into a new register of this name."""
        register = self.new_register(name)
        if isinstance(scale, Dim):
            operands = index, self.sizes.term(scale), address
            self._size(SizeRow(register, SizeOperation.MULTIPLY_ADD, operands))
        else:
            self.set(register, address + index.offset * scale, index.register, scale)
        return Address(register)

    def shifted(self, address: Address, distance: Size, name: str) -> Address:
        """`address + distance`, which takes a row and a register if the distance is open."""
        if isinstance(distance, Dim):
            return self.add_multiple(address, self.sizes.term(distance), 1, name)
        return address + distance

    def _size(self, row: SizeRow) -> None:
        terms = map(self._term, (*row.operands, 0, 0)[:3])
        self._add(Opcode.SIZE, row.register, row.operation, *(w for term in terms for w in term))

    def update_sizes(self, symbols: Collection[Symbol]) -> None:
        """Adds a detour that recomputes the sizes which depend on these symbols.

        Rows that are yet to come ask for more sizes, so `finish` writes the detour itself.
        """
        if symbols:
            self._updates.append((self.jump(Address(0)), self.position, symbols))

    def bind(self, symbol: Dim, address: Address) -> None:
        """Adds the rows that give a symbol the value at an address."""
        self._size(SizeRow(self.sizes.term(symbol).register, SizeOperation.LOAD, (address,)))
        self.update_sizes(symbols_in([symbol]))

    def finish(self) -> None:
        """Adds the rows that `update_sizes` jumps to."""
        for jump, back, symbols in self._updates:
            self.land(jump)
            self.heading(f"sizes that depend on {', '.join(repr(x.name) for x in symbols)}")
            for row in self.sizes.depending_on(symbols):
                self._size(row)
            self.jump(Address(0, back))

    def jump(self, target: Address) -> TableRow:
        return self._add(Opcode.JUMP, *self._term(target))

    def unless(self, condition: Address) -> TableRow:
        return self._add(Opcode.UNLESS, *self._term(condition), 0)

    def land(self, forward_jump: TableRow) -> None:
        """Points an earlier jump at the next row."""
        forward_jump.words[-1] = self.position

    @contextmanager
    def steps_from(self, first: int) -> Generator[None]:
        """Adds `first` to the step numbers of the rows that run meanwhile, as a callee's do."""
        self.set(FIRST_STEP_REGISTER, Address(FIRST_STEP_REGISTER, first))
        yield
        self.set(FIRST_STEP_REGISTER, Address(FIRST_STEP_REGISTER, -first))

    def call(self, start: int, link: int) -> None:
        """Jumps to `start`, leaving the position to return to in the register `link`."""
        remember = self.set(link, Address(0))
        self.jump(Address(0, start))
        remember.words[2] = self.position

    @contextmanager
    def loop(self, index: int, count: Size) -> Generator[None]:
        """Repeats the rows added meanwhile. A loop that may make no trip is entered at its test."""
        may_skip = not surely(1, count)
        self.set(index, Address(0, -1 if may_skip else 0))
        to_test = self.jump(Address(0)) if may_skip else None
        start = self.position
        yield
        if to_test:
            self.land(to_test)
        self._add(Opcode.LOOP, index, *self._term(count), start)

    def to_bytes(self) -> bytes:
        table = np.zeros(self.position, np.int64)
        for row in self._rows:
            table[row.position : row.position + 1 + len(row.words)] = [row.opcode, *row.words]
        return table.tobytes()

    def listing(self) -> Iterator[str]:
        kernel_registers = set(self.kernels.values())
        for register, name in enumerate(self.register_names):
            if register and name and register not in kernel_registers:
                yield f"s{register}: {name}"
        for row in self._rows:
            if row.position in self._headings:
                yield from ("", f"{self._headings[row.position]}:")
            operands = self._describe(row, kernel_registers)
            yield f"{row.position:6}  {row.opcode.name.lower():6} {operands}"

    def _describe(self, row: TableRow, kernel_registers: Container[int]) -> str:
        def term(register: int, offset: int) -> str:
            if register in kernel_registers:
                return self.register_names[register]
            return f"s{register}{f'{offset:+}' if offset else ''}" if register else str(offset)

        match row.opcode, row.words:
            case Opcode.RUN, [_, _, *words]:
                vertices, kernel, *arguments = map(term, words[::2], words[1::2])
                return f"{row.label!r}: {vertices} x {kernel}({', '.join(arguments)})"
            case Opcode.SET, [register, base, offset, index, scale]:
                return (
                    f"s{register} = {term(base, offset)}{f' + s{index} * {scale}' if index else ''}"
                )
            case Opcode.JUMP, [register, offset]:
                return term(register, offset)
            case Opcode.LOOP, [register, base, offset, target]:
                return f"to {target} while ++s{register} < {term(base, offset)}"
            case Opcode.SIZE, [register, operation, *words]:
                terms = map(term, words[::2], words[1::2])
                return f"s{register} = {_formula(SizeOperation(operation), *terms)}"
            case Opcode.UNLESS, [register, offset, target]:
                return f"*({term(register, offset)}) to {target}"
            case _:
                return ""


def _formula(operation: SizeOperation, *terms: str) -> str:
    """What a `SIZE` row computes, as Python."""
    if operation in (SizeOperation.MULTIPLY_ADD, SizeOperation.FLOORDIV):
        terms = tuple(f"({term})" if {*term[1:]} & {*"+-"} else term for term in terms)
    if operation in _FORMULAS:
        return _FORMULAS[operation].format(*terms)
    x, y, z = terms
    return f"{x}{f' * {y}' * (y != '1')}{f' + {z}' * (z != '0')}"
