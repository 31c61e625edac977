"""The way from a call's exact shapes to its program: its rung, and then past each obstacle."""

import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TypeVar

from ..protocol.feeds import KnownInput, Shapes
from ..protocol.options import bounds_of
from ..protocol.request import CompileRequest
from ..protocol.restarts import Obstacle
from ..protocol.signature import Dimension
from ..support.chips import HOST
from ..support.conventions.training import DYNAMIC
from ..support.dims import Dim, Size, lower, symbol, upper
from ..support.dtypes import StaticShape
from ..support.errors import BudgetError, InputError, ModelError, NeedsElementsError
from ..support.interrupts import is_from_handler
from .budget import Purpose
from .ladder import Ladder
from .model import Model, Obstructed

_MOST_OBSTACLES = 256

_T = TypeVar("_T")


class Rungs:
    """The rungs of requests that differ only in their shapes, with the obstacles met so far."""

    def __init__(self, model: Model, request: CompileRequest):
        self._model = model
        self.ladder = Ladder(request.signature or model.signature, bounds_of(request.options))
        self._obstacles: dict[Hashable, Obstacle] = {}

    def at_bounds(self, exact: CompileRequest) -> CompileRequest:
        """The request with each dimension that has a bound at its largest."""
        return replace(exact, shapes=self.ladder.at_bounds(exact.shapes))

    def first(self, exact: CompileRequest, cover: Shapes) -> CompileRequest:
        """The request for the rung that holds these exact shapes, and the sizes of `cover`.

        Without room for a compiler, the rung at the bounds stands in for one that the cache lacks.
        """
        if self.ladder.has_own_sizes:
            return self._rung(exact, cover)
        if exact.options.target != HOST:
            return exact
        if not self._model.is_refused(own := self._rung(exact, cover)):
            return own
        widest = self._rung(exact, hull_of(cover or exact.shapes, self.at_bounds(exact).shapes))
        # A refusal is for the sizes at hand.
        return exact if self._model.is_refused(widest) else widest

    def _rung(self, exact: CompileRequest, cover: Shapes) -> CompileRequest:
        budget, spec = self._model.budget, exact.training
        plans = [key for key, _ in spec.plans] if spec else []
        is_tight = budget.memory is not None or bool(plans)
        shapes, sizes = self.ladder.rung(exact.shapes, cover, is_tight, spec is not None)
        request = replace(exact, shapes=shapes, sizes=sizes)
        if plans and sizes:
            request = request.under(_recorded_ranges(request, exact.shapes, plans))
        if exact.label_shape and any(Dim in map(type, x[1:]) for x in request.shapes.values()):
            outputs = self._model.signature.outputs
            declared = (outputs[0].shape if outputs else None) or ()
            request = replace(request, label_shape=_open_labels(exact.label_shape, declared[1:]))
        return request

    def check_fit(self, exact: CompileRequest) -> None:
        """Raises `BudgetError` unless the stated bounds fit the budget, if there are both."""
        model, stated = self._model, self._model.budget.options
        if stated.bounds and stated.memory is not None:
            # Compiled ahead, that program may have to stand in for the others.
            use = model.executable if model.budget.purpose is Purpose.COMPILE else model.compile
            try:
                self.settle(self.first(self.at_bounds(exact), {}), use)
            except BudgetError as error:
                error.args = (f"at the stated bounds, {error}",)
                raise
            except (InputError, ModelError):
                # The model need not take the very sizes at which the bounds lie.
                return

    def settle(self, request: CompileRequest, use: Callable[[CompileRequest], _T]) -> _T:
        """Calls `use`, and again on narrower sizes while it fails and some are open.

        An obstacle is remembered once narrower sizes have worked, as only then are they its cause.
        """
        met: list[tuple[CompileRequest, Obstacle]] = []
        budget = self._model.budget
        while True:
            if self._obstacles and (
                obstacle := self._obstacles.get((identity_of(request), budget.memory))
            ):
                request = request.past(obstacle)
                continue
            try:
                result = use(request)
                break
            except Exception as error:
                is_final = isinstance(error, NeedsElementsError) or is_from_handler(error)
                if is_final or not request.sizes:
                    raise
                found = error.obstacles if isinstance(error, Obstructed) else [Obstacle.of(error)]
            for obstacle in found:
                met.append((request, obstacle))
                request = request.past(obstacle)
        if len(self._obstacles) > _MOST_OBSTACLES:
            self._obstacles = {}
        for stopped, obstacle in met:
            self._obstacles[identity_of(stopped), budget.memory] = obstacle
        return result


def identity_of(request: CompileRequest) -> Hashable:
    """What tells the programs of one session's requests apart. It is quicker than their key."""
    shapes = request.shapes
    elements = tuple([repr(shape) for shape in shapes.values() if isinstance(shape, KnownInput)])
    return (
        *shapes.items(),
        elements,
        request.label_shape,
        request.options.micro_batches,
        request.computed,
    )


def cover_of(shapes: Shapes, full_batch: Shapes) -> Shapes:
    """The shapes with at least a full batch's rows, so that a short one runs in its program."""
    return {
        name: (max(x[0], full[0]), *x[1:]) if x and (full := full_batch.get(name)) else x
        for name, x in shapes.items()
    }


def hull_of(shapes: Shapes, largest: Shapes) -> Shapes:
    """The shapes with no size below the largest batch's, so that all run in its program."""
    return {
        name: tuple(map(max, x, other)) if len(other := largest.get(name, ())) == len(x) else x
        for name, x in shapes.items()
    }


def _open_labels(labels: StaticShape, output: tuple[Dimension, ...]) -> StaticShape:
    """One example's labels, with `DYNAMIC` for each size that seems to follow the inputs'.

    Their shape tells the axis of the classes, so a length must not pass for their number.
    """
    ends = [n for n in (0, len(labels)) if len(output) == len(labels) + 1]
    if len(fixed := [n for n in ends if isinstance(output[n], int)]) == 1:
        pairs = zip(labels, output[: fixed[0]] + output[fixed[0] + 1 :], strict=True)
        return tuple(size if isinstance(each, int) else DYNAMIC for size, each in pairs)
    return tuple(size if size in output else DYNAMIC for size in labels)


def _recorded_ranges(request: CompileRequest, exact: Shapes, keys: list[str]) -> dict[str, Size]:
    """The symbols' ranges in the narrowest recorded rung that holds the exact shapes.

    The run that made the plans may have met obstacles that this one would not.
    """
    names = sorted(exact)
    pattern = " ".join(rf"{re.escape(name)}\[([\d:, ]*)\]" for name in names)
    axes = [pair for n in names for pair in zip(request.shapes[n], exact[n], strict=True)]
    found: list[list[tuple[int, int]]] = []
    for match in filter(None, (re.fullmatch(pattern, key) for key in keys)):
        words = re.findall(r"(\d{1,18})(?::(\d{1,18}))?", " ".join(match.groups()))
        ranges = [(int(low), int(high or low)) for low, high in words]
        if len(ranges) == len(axes) and all(
            lower(rung) <= low <= size <= high <= upper(rung)
            for (rung, size), (low, high) in zip(axes, ranges, strict=True)
        ):
            found.append(ranges)
    if not found:
        return {}
    narrowest = min(found, key=lambda ranges: sum(high - low for low, high in ranges))
    return {
        rung.symbol.name: symbol(rung.symbol.name, *ends)
        for (rung, _), ends in zip(axes, narrowest, strict=True)
        if isinstance(rung, Dim) and rung.symbol
    }
