"""Ops with subgraphs: If, Loop and Scan."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ....dialects.graph.expr import Expr, normal_axis, stack
from ....support.dtypes import BOOL
from ....support.errors import NeedsElementsError, UnsupportedError
from ..importer import Unknown
from ..node import Node, expect
from ..regions import TypesDifferError, branch, loop, only_tensors
from ..rules import rule
from ..value import OnnxValue

MAX_UNROLLED = 1024
"""The most iterations of a loop whose shapes change, so that it must be unrolled."""

MAX_GUARDED = 1 << 16
"""The most iterations of a loop that may end early. Each is run or skipped in its turn."""


def _check_condition(condition: OnnxValue) -> Expr:
    (tensor,) = only_tensors([condition])
    expect(tensor.dtype == BOOL and tensor.size == 1, "its condition must be one boolean")
    return tensor.reshape()


@rule("If")
def conditional(node: Node, condition: Expr) -> list[OnnxValue]:
    condition = _check_condition(condition)

    def arm(taken: bool) -> list[OnnxValue]:
        return node.inline(node.graph("then_branch" if taken else "else_branch"), [])

    if not isinstance(known := node.importer.evaluate(condition), Unknown):
        return arm(bool(known))
    try:
        return [*branch(node.importer, condition, lambda: arm(True), lambda: arm(False))]
    except TypesDifferError as error:
        if known.input is None:
            raise
        # The condition decides a shape.
        raise NeedsElementsError(str(error), known.input) from None


@dataclass(frozen=True)
class _Loop:
    """The three forms that a Loop can take. Each refuses a loop that it cannot express."""

    node: Node
    count: int | None
    condition: Expr | None
    initial: Sequence[OnnxValue]

    def _iterate(
        self, counter: Expr, carried: Sequence[OnnxValue]
    ) -> tuple[Expr, list[OnnxValue], list[OnnxValue]]:
        """Emits the body once. Gives its condition, its carried values and its scan outputs."""
        true = self.node.constant(True, BOOL)
        goes_on, *results = self.node.inline(self.node.graph("body"), [counter, true, *carried])
        expect(len(results) >= len(carried), "its body must give back all that it carries")
        goes_on = _check_condition(goes_on) if self.condition else true
        return goes_on, results[: len(carried)], results[len(carried) :]

    def _holds(self, condition: Expr | None) -> bool:
        """Whether a condition, which must be static, is true or absent."""
        # A condition that the body computes is not specialized on: that would fold the whole loop.
        is_given = condition is self.condition
        return not condition or bool(self.node.static(condition, "the loop's condition", is_given))

    def counted(self) -> list[OnnxValue]:
        """An `scf.for` that runs to its end."""

        def step(counter: Expr, carried: list[Expr]) -> tuple[list[OnnxValue], list[OnnxValue]]:
            goes_on, handed_on, emitted = self._iterate(counter, carried)
            if not self._holds(goes_on):
                raise UnsupportedError("the loop ends early")
            return handed_on, emitted

        count = self.count if self._holds(self.condition) else 0
        if count is None:
            raise UnsupportedError("the loop has no trip count")
        return [*loop(self.node.importer, count, only_tensors(self.initial), step)]

    def guarded(self) -> list[OnnxValue]:
        """An `scf.for` whose iterations do nothing once the condition has failed."""

        def iterate(counter: Expr, carried: list[Expr]) -> list[OnnxValue]:
            goes_on, handed_on, _ = self._iterate(counter, carried)
            return [goes_on, *handed_on]

        def step(counter: Expr, state: list[Expr]) -> tuple[list[Expr], list[OnnxValue]]:
            return branch(
                importer, state[0], lambda: iterate(counter, state[1:]), lambda: state
            ), []

        importer, emits = self.node.importer, self.node.wants(len(self.initial))
        if self.condition is None or self.count is None or self.count > MAX_GUARDED or emits:
            raise UnsupportedError("the loop cannot skip its last iterations")
        return [
            *loop(importer, self.count, only_tensors([self.condition, *self.initial]), step)[1:]
        ]

    def unrolled(self) -> list[OnnxValue]:
        """A copy of the body for each iteration, in which shapes may differ."""
        condition, carried = self.condition, list(self.initial)
        rows: list[list[Expr]] = []
        while len(rows) != self.count and self._holds(condition):
            if len(rows) == MAX_UNROLLED:
                raise UnsupportedError(
                    f"a loop of over {MAX_UNROLLED} iterations needs a fixed trip count and shapes"
                )
            with self.node.importer.iterating(counter := self.node.constant(len(rows))):
                condition, carried, emitted = self._iterate(counter, carried)
            rows.append(only_tensors(emitted))
        return [*carried, *(stack(column, 0) for column in zip(*rows, strict=True))]


@rule("Loop")
def general_loop(
    node: Node, trips: Expr | None = None, condition: Expr | None = None, *initial: OnnxValue
) -> list[OnnxValue]:
    count = max(node.single("m"), 0) if trips else None
    forms = _Loop(node, count, condition and _check_condition(condition), initial)
    for form in (forms.counted, forms.guarded):
        with suppress(UnsupportedError):
            return form()
    return forms.unrolled()


def _scan(node: Node, inputs: Sequence[Expr], directions: str) -> list[Expr]:
    scanned = node.integer("num_scan_inputs")
    expect(0 < scanned <= len(inputs), f"num_scan_inputs must lie in [1, {len(inputs)}]")
    states = len(inputs) - scanned

    def layouts(axes: str, directions: str, count: int) -> list[tuple[int, int]]:
        lists = node.integers(axes, [0] * count), node.integers(directions, [0] * count)
        expect(len(lists[0]) == len(lists[1]) == count, f"it needs {count} axes and directions")
        return list(zip(*lists, strict=True))

    sources: list[Expr] = []
    for x, (axis, backward) in zip(
        inputs[states:], layouts("scan_input_axes", directions, scanned), strict=True
    ):
        x = x.move_axis(x.axis(axis), 0)
        sources.append(x.flip(0) if backward else x)
    expect(len({x.shape[0] for x in sources}) == 1, "its scan inputs must be of one length")

    def step(counter: Expr, carried: list[Expr]) -> tuple[list[OnnxValue], list[OnnxValue]]:
        rows = [x.gather([counter], 0) for x in sources]
        results = node.inline(node.graph("body"), [*carried, *rows])
        return results[:states], results[states:]

    results = loop(node.importer, sources[0].shape[0], inputs[:states], step)
    emitted = layouts("scan_output_axes", "scan_output_directions", len(results) - states)
    for position, (axis, backward) in enumerate(emitted, states):
        y = results[position].flip(0) if backward else results[position]
        results[position] = y.move_axis(0, normal_axis(axis, y.rank))
    return results


@rule("Scan")
def scan(node: Node, first: Expr | None, *others: Expr) -> list[Expr]:
    if node.version >= 9:
        return _scan(node, [first, *others] if first else others, "scan_input_directions")
    if first:
        raise UnsupportedError("sequence_lens is not supported; convert the model to opset 9")

    # In its first version, the op scans each element of a batch.
    def step(counter: Expr, _: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        return [], _scan(node, [x.gather([counter], 0) for x in others], "directions")

    return loop(node.importer, others[0].shape[0], [], step)
