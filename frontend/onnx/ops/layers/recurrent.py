"""RNN, GRU and LSTM: one product for the inputs of all steps, and then a loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from .....dialects import graph
from .....dialects.graph.expr import Expr, stack
from .....support.dims import Span, surely
from .....support.dtypes import INT64
from ...building.regions import loop
from ...node import Node, expect
from ...rules import rule
from ..elementwise import exponential_linear, softplus
from ..indexing import reverse_prefixes
from ..shape import split_along

Activation = Callable[[Expr], Expr]


def _tanh(x: Expr) -> Expr:
    return x.apply(graph.TanhOp)


def _affine(x: Expr, alpha: float, beta: float) -> Expr:
    return x * alpha + beta


def _hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return _affine(x, alpha, beta).clip(0, 1)


def _scaled_tanh(x: Expr, alpha: float, beta: float) -> Expr:
    return _tanh(x * beta) * alpha


def _leaky_relu(x: Expr, alpha: float) -> Expr:
    return x.where(x >= 0, x * alpha)


def _thresholded_relu(x: Expr, alpha: float) -> Expr:
    return x.where(x > alpha, 0)


_PLAIN: dict[str, Activation] = {
    "relu": lambda x: x.apply(graph.ReluOp),
    "sigmoid": lambda x: x.apply(graph.SigmoidOp),
    "softplus": softplus,
    "softsign": lambda x: x / (1 + abs(x)),
    "tanh": _tanh,
}
_PARAMETRIC: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    "affine": (_affine, {"alpha": 1, "beta": 0}),
    "elu": (exponential_linear, {"alpha": 1}),
    "hardsigmoid": (_hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": (_leaky_relu, {"alpha": 0.01}),
    "scaledtanh": (_scaled_tanh, {"alpha": 1, "beta": 1}),
    "thresholdedrelu": (_thresholded_relu, {"alpha": 1}),
}
"""The activations that take parameters, each with their defaults."""


def _activations(node: Node, defaults: Sequence[str]) -> list[Activation]:
    names = [name.lower() for name in node.texts("activations")] or defaults
    expect(len(names) >= len(defaults), f"it needs {len(defaults)} activations")
    given = {name: iter(node.reals(f"activation_{name}")) for name in ("alpha", "beta")}
    activations: list[Activation] = []
    for name in names:
        expect(name in _PLAIN or name in _PARAMETRIC, f"there is no activation {name!r}")
        function, parameters = _PARAMETRIC.get(name) or (_PLAIN[name], {})
        values = {key: next(given[key], default) for key, default in parameters.items()}
        activations.append(partial(function, **values))
    return activations


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. A step takes the input's share of the gates, and the state."""

    node: Node
    recurrence: Expr
    bias: Expr
    peepholes: Expr | None
    activations: Sequence[Activation]
    rounded: Activation

    def _activate(self, which: int, x: Expr) -> Expr:
        if self.node.has("clip"):
            x = x.clip(-self.node.real("clip"), self.node.real("clip"))
        return self.activations[which](x)

    def _gates(self, x: Expr) -> list[Expr]:
        size, last = self.recurrence.shape[1], x.rank - 1
        return split_along(x, last, [size] * int(x.shape[last] // size))

    def _recur(self, hidden: Expr, first: int, end: int) -> Expr:
        """The hidden state's share of the gates from `first` up to `end`."""
        size = self.recurrence.shape[1]
        rows = {0: Span.between(first * size, end * size)}
        weights = self.recurrence.slice(rows)
        return self.rounded(hidden).matmul(weights, transpose_rhs=True) + self.bias.slice(rows)

    def rnn(self, x: Expr, hidden: Expr) -> list[Expr]:
        return [self._activate(0, x + self._recur(hidden, 0, 1))]

    def gru(self, x: Expr, hidden: Expr) -> list[Expr]:
        *inputs, candidate = self._gates(x)
        shares = zip(inputs, self._gates(self._recur(hidden, 0, 2)), strict=True)
        update, reset = (self._activate(0, a + b) for a, b in shares)
        if self.node.flag("linear_before_reset"):
            candidate += reset * self._recur(hidden, 2, 3)
        else:
            candidate += self._recur(reset * hidden, 2, 3)
        return [(1 - update) * self._activate(1, candidate) + update * hidden]

    def lstm(self, x: Expr, hidden: Expr, memory: Expr) -> list[Expr]:
        gates = self._gates(x + self._recur(hidden, 0, 4))

        def gate(which: int, seen: Expr) -> Expr:
            if self.peepholes is None:
                return self._activate(0, gates[which])
            return self._activate(0, gates[which] + self._gates(self.peepholes)[which] * seen)

        admit = gate(0, memory)
        keep = 1 - admit if self.node.flag("input_forget") else gate(2, memory)
        memory = keep * memory + admit * self._activate(1, gates[3])
        return [gate(1, memory) * self.activations[2](memory), memory]


@dataclass(frozen=True)
class _Kind:
    """The differences between RNN, GRU and LSTM."""

    step: Callable[..., list[Expr]]
    gates: int
    states: int
    activations: list[str]


_KINDS = {
    "RNN": _Kind(_Cell.rnn, gates=1, states=1, activations=["tanh"]),
    "GRU": _Kind(_Cell.gru, gates=3, states=1, activations=["sigmoid", "tanh"]),
    "LSTM": _Kind(_Cell.lstm, gates=4, states=2, activations=["sigmoid", "tanh", "tanh"]),
}


def _run(cell: _Cell, x: Expr, initial: list[Expr], lengths: Expr | None) -> list[Expr]:
    """Loops over the steps. Gives the last state, and then the hidden state of every step."""
    advance = _KINDS[cell.node.proto.op_type].step

    def step(counter: Expr, state: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        new = advance(cell, x.gather([counter], 0), *state)
        if lengths is None:
            return new, new[:1]
        is_live = counter < lengths.cast(INT64).along(0, 2)
        kept = [a.where(is_live, b) for a, b in zip(new, state, strict=True)]
        return kept, [new[0].where(is_live, 0)]

    return loop(cell.node.importer, x.shape[0], initial, step)


@rule(*_KINDS)
def recurrent(
    node: Node, x: Expr, w: Expr, r: Expr, *optional: Expr | None, rounded: Activation = lambda x: x
) -> list[Expr]:
    """A recurrent layer. `rounded` is applied to whatever is multiplied by a weight."""
    bias, lengths, *states, peepholes = (*optional, *[None] * 5)[:5]
    kind = _KINDS[node.proto.op_type]
    defaults = kind.activations
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    directions, batch_axis = node.choice("direction", ways), 0 if node.flag("layout") else 1
    expect(x.rank == w.rank == r.rank == 3, "its first three inputs must have three axes")
    rows = (len(directions), kind.gates * r.shape[2])
    expect(w.shape[:2] == r.shape[:2] == rows, f"its weights' shapes must start with {[*rows]}")
    activations = _activations(node, defaults * len(directions))
    x, width = rounded(x).move_axis(batch_axis, 1), w.shape[1]

    def in_order(steps: Expr, backward: bool) -> Expr:
        if not backward:
            return steps
        return reverse_prefixes(steps, lengths, 0, 1) if lengths else steps.flip(0)

    runs: list[list[Expr]] = []
    for way, backward in enumerate(directions):
        biases = split_along(bias.at(0, way) if bias else x.like(0, [2 * width]), 0, [width, width])
        own = activations[way * len(defaults) :]
        peeps = peepholes and peepholes.at(0, way)
        cell = _Cell(node, r.at(0, way), biases[1], peeps, own, rounded)
        initial = [
            state.at(1 - batch_axis, way) if state else x.like(0, (x.shape[1], r.shape[2]))
            for state in states[: kind.states]
        ]
        gates = in_order(x, backward).matmul(w.at(0, way), transpose_rhs=True) + biases[0]
        *last, hidden = _run(cell, gates, initial, lengths)
        # As in onnxruntime, a sequence of no steps ends in zeros, whatever state it starts from.
        steps = lengths.cast(INT64).along(0, 2) if lengths else node.constant(x.shape[0])
        if any(states[: kind.states]) and (lengths or not surely(1, x.shape[0])):
            last = [state.where(steps > 0) for state in last]
        runs.append([in_order(hidden, backward), *last])
    hidden, *last = zip(*runs, strict=True)
    y = stack(hidden, 1)
    return [y if batch_axis else y.move_axis(2, 0), *(stack(s, 1 - batch_axis) for s in last)]
