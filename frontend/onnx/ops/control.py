"""Ops with subgraphs: If, Loop and Scan."""

from collections.abc import Sequence
from contextlib import suppress

from xdsl.ir import Operation

from ....dialects.exchange import HostLoadOp
from ....dialects.graph.expr import Expr, normal_axis, stack
from ....dialects.types import dtype_of, size_of
from ....passes.analysis.binds import names_in
from ....passes.training.autodiff.bounded_loops import MAX_GUARDED
from ....support.dims import Size, Undecided, decide, greatest, least, upper
from ....support.dtypes import BOOL, INT64
from ....support.errors import ModelError, NeedsElementsError, UnsupportedError
from ....support.limits import MAX_DECIDING_ELEMENTS
from ..building.importer import Unknown
from ..building.regions import ENDLESS, Trip, TypesDifferError, branch, loop, only_tensors, require
from ..building.trip_counts import simulated_trips, solved_trips
from ..building.value import OnnxValue
from ..files.weights import element_type
from ..node import Node, expect
from ..rules import rule

MAX_UNROLLED = 1024
"""The most iterations of a loop whose shapes change, so that it must be unrolled."""

_BRANCHES = {True: "then_branch", False: "else_branch"}


def _check_condition(condition: OnnxValue) -> Expr:
    (tensor,) = only_tensors([condition])
    expect(tensor.dtype == BOOL and decide(tensor.size, 1), "its condition must be one boolean")
    return tensor.reshape()


def _is_flag(condition: Expr) -> bool:
    """Whether the condition follows from one boolean input, which has but two values."""
    value = condition.value
    while isinstance(op := value.owner, Operation) and len(op.operands) == 1:
        value = op.operands[0]
    return isinstance(op, HostLoadOp) and dtype_of(value) == BOOL and size_of(value) == 1


@rule("If")
def conditional(node: Node, condition: Expr) -> list[OnnxValue]:
    """A branch at run time where that can serve, since it costs no further compilation."""
    importer, condition = node.importer, _check_condition(condition)
    if not isinstance(known := importer.evaluate(condition), Unknown):
        return node.inline(node.graph(_BRANCHES[bool(known)]), [])
    arms: dict[bool, list[OnnxValue]] = {}

    def arm(taken: bool) -> list[OnnxValue]:
        arms[taken] = node.inline(node.graph(_BRANCHES[taken]), [])
        return arms[taken]

    try:
        results = branch(importer, condition, arm, importer.computed.serves(condition, known))
    except (ModelError, UnsupportedError, Undecided) as error:
        # With the condition decided, only one branch need fit.
        if known.question:
            raise known.question from None
        if isinstance(error, ModelError):
            return _fitting_branch(node, condition, misfit=not arms, error=error)
        if known.input and (isinstance(error, TypesDifferError) or _is_flag(condition)):
            raise NeedsElementsError(str(error), known.input) from None
        if isinstance(error, TypesDifferError) and importer.mode == "inference":
            # As a size from data, the condition gets a program for each of its values.
            taken = decide(importer.computed.count(condition.cast(INT64), 1), 1)
            return node.inline(node.graph(_BRANCHES[taken]), [])
        raise
    for result, *choices in zip(results, *map(only_tensors, arms.values()), strict=True):
        if upper(result.size) <= MAX_DECIDING_ELEMENTS:
            values = map(importer.evaluate_sizes, choices)
            if all(not isinstance(x, Unknown) or x.question for x in values):
                importer.postpone(result, known)
    return [*results]


def _fitting_branch(
    node: Node, condition: Expr, misfit: bool, error: ModelError
) -> list[OnnxValue]:
    """if c then (no fit) else f -> check(not c); f"""
    fault = f"its {_BRANCHES[misfit]} does not fit these shapes ({error})"
    require(node.importer, condition, not misfit, f"{fault}, so its condition")
    try:
        return node.inline(node.graph(_BRANCHES[not misfit]), [])
    except ModelError as other:
        raise ModelError(f"{fault}, nor does its {_BRANCHES[not misfit]} ({other})") from None


class _Loop:
    """The forms that a Loop can take: counted, conditional, or unrolled."""

    def __init__(
        self, node: Node, trips: Expr | None, condition: Expr | None, initial: Sequence[OnnxValue]
    ):
        self._node, self._trips, self._initial = node, trips, initial
        self._true = node.constant(True, BOOL)
        self._condition = _check_condition(condition) if condition else self._true
        if trips:
            expect(decide(trips.size, 1), "its trip count must be one integer")

    def _iterate(
        self, counter: Expr, carried: Sequence[OnnxValue]
    ) -> tuple[Expr, list[OnnxValue], list[OnnxValue]]:
        """Emits the body once. Gives its condition, its carried values and its scan outputs."""
        body = self._node.graph("body")
        # As in onnxruntime, a body that declares vectors gets them.
        given = [
            x.reshape(1) if declared.type.tensor_type.shape.dim else x
            for x, declared in zip((counter, self._true), body.input, strict=False)
        ]
        expect(len(given) == 2 and body.output, "its body must count, and hand a condition on")
        goes_on, *results = self._node.inline(body, [*given, *carried])
        expect(len(results) >= len(carried), "its body must give back all that it carries")
        # As in onnxruntime, the body's condition counts even if the node is given none.
        return _check_condition(goes_on), results[: len(carried)], results[len(carried) :]

    def _given(self, tensor: Expr, what: str) -> "Size | None":
        """The value of a loop input, if it is known. Training asks for it, to keep a tape."""
        importer = self._node.importer
        if not isinstance(known := importer.evaluate_sizes(tensor), Unknown):
            return known.item()
        if importer.mode != "inference" and (known.input or known.question):
            raise known.error(what)
        return None

    def rolled(self) -> list[Expr]:
        """An `scf.for` if the number of trips is known, or else an `scf.while`."""
        importer, conditions = self._node.importer, list[Expr]()

        def step(counter: Expr, carried: list[Expr]) -> tuple[list[OnnxValue], list[OnnxValue]]:
            goes_on, handed_on, emitted = self._iterate(counter, carried)
            conditions.append(goes_on)
            return handed_on, emitted if self._node.wants(len(carried)) else []

        most = self._given(self._trips, "its trip count") if self._trips else ENDLESS
        starts = self._given(self._condition, "its condition")
        limit = ENDLESS if most is None else greatest(most, 0)
        trip = Trip(importer, only_tensors(self._initial), step)
        (goes_on,) = conditions
        trips = solved_trips(trip, goes_on) if starts is None or starts else 0
        if trips is None and (trip.emitted or upper(limit) > MAX_GUARDED):
            trips = simulated_trips(trip, goes_on, MAX_UNROLLED)
        limit = limit if trips is None else least(limit, trips)
        if limit == 0 or None not in (most, starts, trips):
            expect(self._trips or limit != ENDLESS, "it has no trip count, and never ends")
            return trip.repeated(limit)
        given = self._trips.reshape().cast(INT64) if self._trips and most is None else None
        return trip.repeated_while(self._condition, goes_on, limit, given)

    def unrolled(self) -> list[OnnxValue]:
        """A copy of the body for each iteration, in which shapes may differ."""
        node, condition, carried = self._node, self._condition, list(self._initial)
        count = node.single("m") if self._trips else ENDLESS
        rows: list[list[Expr]] = []
        what = "the condition of a loop that is written out, as one whose shapes change is,"
        # A condition that the body computes is not specialized on: that would fold the whole loop.
        while count > len(rows) and node.static(condition, what, may_specialize=not rows):
            if len(rows) == MAX_UNROLLED:
                raise UnsupportedError(
                    f"a loop of over {MAX_UNROLLED} iterations needs fixed shapes"
                )
            with node.importer.iterating(counter := node.constant(len(rows))):
                condition, carried, emitted = self._iterate(counter, carried)
            rows.append(only_tensors(emitted))
        stacks = [stack(column, 0) for column in zip(*rows, strict=True)]
        return [*carried, *(stacks if rows else self._empty_stacks())]

    def _empty_stacks(self) -> list[Expr]:
        """The scan outputs of no trip. As in onnxruntime, a size that is not declared is 0."""
        types = [
            x.type.tensor_type for x in self._node.graph("body").output[1 + len(self._initial) :]
        ]
        return [
            self._node.constant(
                0, element_type(x.elem_type), (0, *(d.dim_value for d in x.shape.dim))
            )
            for x in (types if self._node.wants(len(self._initial)) else ())
        ]

    def never_entered(self, error: ModelError) -> list[OnnxValue]:
        """The results of a loop whose body does not fit, after a check that it makes no trip."""
        node = self._node
        starts = self._condition & (self._trips.reshape() > 0 if self._trips else self._true)
        if not isinstance(known := node.importer.evaluate(starts), Unknown) and known:
            raise error
        fault = f"its body does not fit these shapes ({error})"
        require(node.importer, starts, False, f"{fault}, so the condition for its first trip")
        return [*self._initial, *self._empty_stacks()]


@rule("Loop")
def general_loop(
    node: Node, trips: Expr | None = None, condition: Expr | None = None, *initial: OnnxValue
) -> list[OnnxValue]:
    forms = _Loop(node, trips, condition, initial)
    outer = set(binds := node.importer.computed.binds)
    try:
        return [*forms.rolled()]
    except NeedsElementsError:
        raise
    except Undecided as question:
        # A size from data in the body may have another answer in each trip.
        if names_in([question.left, question.right]) & (binds.keys() - outer):
            with suppress(UnsupportedError):
                return forms.unrolled()
        raise
    except UnsupportedError:
        return forms.unrolled()
    except ModelError as error:
        return forms.never_entered(error)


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
    expect(
        all(decide(x.shape[0], sources[0].shape[0]) for x in sources),
        "its scan inputs must be of one length",
    )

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
