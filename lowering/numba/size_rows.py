"""Straight-line code that computes open sizes from their symbols, with value numbering."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from ...runtime.abi import SizeOperation
from ...support.dims import Atom, Compound, Dim, Size, Symbol
from .source import Address

_ZERO = Address(0)


class SizeRow(NamedTuple):
    """One `SIZE` instruction. An operand is a term: a register's value plus a number."""

    register: int
    operation: SizeOperation
    operands: tuple[Address, ...]


class SizeRows:
    """The rows that compute every size that a table uses, each after the rows that it reads.

    No row traps, so rows may run while some of their symbols have no value yet.
    """

    def __init__(self, new_register: Callable[[str], int]):
        self._new_register = new_register
        self.symbols: dict[Symbol, int] = {}
        """Each symbol that is used, with the register for its value."""

        self._rows: dict[tuple[SizeOperation, tuple[Address, ...]], SizeRow] = {}
        self._terms: dict[Dim | Atom, Address] = {}

    def term(self, size: Size) -> Address:
        """The term that has the size's value once the rows have run."""
        if not isinstance(size, Dim):
            return Address(0, size)
        if size not in self._terms:
            total, constant = _ZERO, sum(factor for atoms, factor in size.terms if not atoms)
            for atoms, factor in (term for term in size.terms if term[0]):
                *others, last = map(self._atom, atoms)
                product = Address(0, factor)
                for other in others:
                    product = self._multiply_add(other, product, _ZERO)
                total = self._multiply_add(last, product, total)
            self._terms[size] = total + constant
        return self._terms[size]

    def depending_on(self, symbols: Collection[Symbol]) -> list[SizeRow]:
        """The rows that must run again when these symbols change."""
        changed = {register for symbol, register in self.symbols.items() if symbol in symbols}
        for row in self._rows.values():
            if any(operand.register in changed for operand in row.operands):
                changed.add(row.register)
        return [row for row in self._rows.values() if row.register in changed]

    def _atom(self, atom: Atom) -> Address:
        if atom not in self._terms:
            if isinstance(atom, Compound):
                operation = SizeOperation[atom.operator.name]
                self._terms[atom] = self._row(operation, *map(self.term, atom.operands))
            else:
                assert isinstance(atom, Symbol)
                register = self._new_register(f"size {atom.name!r}, {atom.low} to {atom.high}")
                self.symbols[atom], self._terms[atom] = register, Address(register)
        return self._terms[atom]

    def _multiply_add(self, a: Address, b: Address, c: Address) -> Address:
        if (b, c) == (Address(0, 1), _ZERO):
            return a
        return self._row(SizeOperation.MULTIPLY_ADD, a, b, c)

    def _row(self, operation: SizeOperation, *operands: Address) -> Address:
        if (key := (operation, operands)) not in self._rows:
            self._rows[key] = SizeRow(self._new_register(""), operation, operands)
        return Address(self._rows[key].register)
