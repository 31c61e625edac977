"""Random programs that write through views, with their meaning in every order, in plain NumPy."""

import random
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import combinations, groupby

import numpy as np

import abele
from abele import ops

SHAPE = (3, 4)
START = {name: np.arange(12).reshape(SHAPE) * step - 5 for name, step in [("w", 1), ("x", 3)]}


def _twice_plus(a, b):
    a *= 2
    a += b
    return a


def _bump_last(a):
    a[-1:] += 1
    return a.T


def _bump(a, b):
    a += 1
    b *= 2


@dataclass
class Statement:
    """`run` works on tensors and on `Cells` alike. It is the statement's whole meaning."""

    operands: list[int]
    run: Callable
    build: Callable | None = None
    scope: int | None = None


class Cells:
    """Numbered elements of one memory, with the few operators that the programs use."""

    def __init__(self, memory, numbers):
        self.memory, self.numbers, self.shape = memory, numbers, numbers.shape

    @property
    def values(self):
        self.memory.read.update(self.numbers.flat)
        return np.array([self.memory.cells[n] for n in self.numbers.flat]).reshape(self.shape)

    def assign(self, values):
        self.memory.written.update(self.numbers.flat)
        self.memory.cells.update(zip(self.numbers.flat, values.flat, strict=True))
        return self

    @property
    def T(self):
        return Cells(self.memory, self.numbers.T)

    def reshape(self, shape):
        return Cells(self.memory, self.numbers.reshape(shape))

    def __getitem__(self, key):
        return Cells(self.memory, self.numbers[key])

    def __setitem__(self, key, other):
        self[key].assign(other.values)

    def __iadd__(self, other):
        return self.assign(self.values + getattr(other, "values", other))

    def __imul__(self, factor):
        return self.assign(self.values * factor)

    def __sub__(self, other):
        return self.memory.new(self.values - other.values)


class Memory:
    def __init__(self):
        self.cells, self.read, self.written = {}, set(), set()

    def new(self, values):
        numbers = np.arange(values.size).reshape(values.shape) + len(self.cells)
        self.cells.update(zip(numbers.flat, values.flat, strict=True))
        return Cells(self, numbers)


def _thrice(a):
    for _ in range(3):
        a = _twice_plus(a, a)
    return a


def _doubled_plus_itself(a):
    return _twice_plus(a, a)


class Program:
    """Tensors 0 and 1 are the variable `w` and the input `x`, and each statement gives one more."""

    def __init__(self, seed, length):
        self._random, self.statements = random.Random(seed), []
        self._memory = Memory()
        self._tensors = [*map(self._memory.new, START.values())]
        self._touched = []
        scope, is_strict = None, self._random.random() < 0.3
        for number in range(length):
            if is_strict or self._random.random() < 0.25:
                scope = 0 if is_strict else self._random.choice([None, number])
            self._add(self._choose(is_last=number == length - 1), scope)

    def _add(self, statement, scope):
        statement.scope = scope
        self._memory.read, self._memory.written = set(), set()
        result = statement.run(*(self._tensors[n] for n in statement.operands))
        self._tensors.append(result if isinstance(result, Cells) else None)
        self._touched.append((self._memory.read, self._memory.written))
        self.statements.append(statement)

    def _choose(self, is_last):
        pick = self._random.choice
        known = [n for n, tensor in enumerate(self._tensors) if tensor is not None]
        a = pick(known + known[-2:] * 2)
        shape = self._tensors[a].shape
        b = pick([n for n in known if self._tensors[n].shape == shape])
        cuts = [slice(None), slice(None, None, 2), slice(-1, None, -2), slice(1), slice(-2, None)]
        key, size = tuple(pick(cuts) for _ in shape), int(np.prod(shape))
        rows = pick([n for n in range(1, size + 1) if size % n == 0])
        output = Statement([a], lambda x: x.values, "output")
        views = [
            Statement([a], lambda x: x[key]),
            Statement([a], lambda x: x[key]),
            Statement([a], lambda x: x.T),
            Statement([a], lambda x: x.T.reshape((rows, -1))),
            Statement([a], lambda x: x.T.reshape((rows, -1))[-1:]),
        ]
        work = [
            output,
            Statement([a, b], lambda x, y: x - y),
            Statement([a, b], lambda x, y: x.__iadd__(y)),
            Statement([a], lambda x: x.__imul__(3)),
            Statement([a, b], lambda x, y: x.assign(y.values), ops.copy_),
            Statement([a], _bump_last, lambda x: _call_in_order(_bump_last, x)),
            Statement([a, b], _bump, lambda x, y: _call_in_order(_bump, x, y)),
            Statement([a], _thrice, lambda x: ops.repeat(_in_order(_doubled_plus_itself), 3, x)),
        ]
        return output if is_last else pick(views + work)

    def builder(self):
        b = abele.Builder()
        tensors = [b.variable("w", START["w"]), b.input("x", SHAPE, "int64")]
        for scope, statements in groupby(self.statements, lambda statement: statement.scope):
            with nullcontext() if scope is None else b.in_sequence():
                for statement in statements:
                    operands = [tensors[n] for n in statement.operands]
                    if statement.build == "output":
                        tensors.append(b.output(f"y{len(tensors)}", *operands))
                    else:
                        # A view that changes nothing must still depend on its statement.
                        result = (statement.build or statement.run)(*operands)
                        tensors.append(result if statement.build else _own(result))
        return b

    def _predecessors(self):
        before = []
        for number, statement in enumerate(self.statements):
            direct = {n - 2 for n in statement.operands if n >= 2}
            if statement.scope is not None:
                direct |= {n for n in range(number) if self.statements[n].scope == statement.scope}
            before.append(direct.union(*(before[n] for n in direct)))
        return before

    def has_unordered_conflict(self):
        before, touched = self._predecessors(), self._touched
        return any(
            first not in before[second]
            and (
                touched[first][1] & set().union(*touched[second])
                or touched[second][1] & touched[first][0]
            )
            for first, second in combinations(range(len(touched)), 2)
        )

    def orders(self):
        before = self._predecessors()

        def extended(order):
            if len(order) == len(before):
                yield order
            for number in set(range(len(before))) - set(order):
                if before[number] <= set(order):
                    yield from extended([*order, number])

        return extended([])

    def outcome(self, order):
        """The outputs, and what the variable holds at the end."""
        memory = Memory()
        tensors, outcome = dict(enumerate(map(memory.new, START.values()))), {}
        for number in order:
            statement = self.statements[number]
            result = tensors[number + 2] = statement.run(*map(tensors.get, statement.operands))
            if statement.build == "output":
                outcome[f"y{number + 2}"] = result.tolist()
        return outcome | {"w": tensors[0].values.tolist()}


def _own(tensor):
    return tensor[::-1][::-1] if len(tensor) > 1 else tensor[None].reshape(tensor.shape)


def _in_order(function):
    def body(*tensors):
        with tensors[0].trace.in_sequence():
            return function(*tensors)

    return body


def _call_in_order(function, *tensors):
    return ops.call(_in_order(function), *tensors)
