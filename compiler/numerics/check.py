"""The comparison of a module's steps after each pass with those before the passes."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from xdsl.dialects.builtin import ModuleOp, ShapedType

from ...dialects.types import dtype_of
from ...frontend.mlir.inspection import signature_of
from ...passes.replicas.loss import ShareLossPass
from ...passes.replicas.reduce import ReducePass
from ...passes.training.add_optimizer import AddOptimizerPass
from ...passes.training.loss import SelectLossPass
from ...protocol.signature import TensorInfo
from ...support.conventions.training import LOSS, LOSS_WEIGHT, STEP, is_accumulator, weight_of
from ...support.dims import evaluate, symbols_in
from ...support.dtypes import Array, is_float
from ...support.errors import Error, InputError
from .observation import Arrays, Observable, Observation, ObservedModule, Subject
from .tolerance import RoundingBounds, epsilon_of

_MAX_STEPS = 65
"""Enough for a window of 64 accumulated steps, and the first step of the next."""

_STEP = Subject(Observable.VARIABLE, STEP)
_LOSS, _LOSS_WEIGHT = (Subject(Observable.OUTPUT, name) for name in (LOSS, LOSS_WEIGHT))

_INTENDED: dict[str, Callable[[Subject, Array], bool]] = {
    SelectLossPass.name: lambda _subject, _value: True,
    ShareLossPass.name: lambda subject, _: subject in (_LOSS, _LOSS_WEIGHT),
    ReducePass.name: lambda subject, value: (
        subject == _LOSS
        or subject.kind is Observable.GRADIENT
        or (subject.kind is Observable.VARIABLE and is_float(value.dtype))
    ),
    AddOptimizerPass.name: lambda subject, _: (
        subject in (_LOSS_WEIGHT, _STEP) or subject.kind is Observable.GRADIENT
    ),
}
"""What passes change on purpose in the first step. Later steps follow from the changed state."""


class NumericsCheck:
    """Holds a module's steps from before the passes, to compare with those after each.

    What a pass adds, such as a gradient or an optimizer's state, is compared from then on.
    """

    def __init__(self, module: ModuleOp):
        self._start(ObservedModule(module))

    def _start(self, observed: ObservedModule) -> None:
        self._observed, self._epsilon = observed, _coarsest_epsilon(observed.module)
        self._feeds, self._expected = _first_run(observed)

    def check(self, module: ModuleOp, after: str) -> None:
        """Raises if the pass named `after` has changed a result or the state."""
        observed, before = ObservedModule(module), self._observed
        if observed.is_same_as(before):
            return
        if after in _INTENDED:
            self._check_around(observed, after)
            return
        try:
            actual = observed.run(self._feeds)
        except InputError as error:
            raise Error(f"after {after} the IR no longer runs: {error}") from None
        for subject in observed.state.keys() & before.declared - self._expected[0].keys():
            for observation in self._expected:
                observation[subject] = actual[0][subject]
        self._compare(self._expected, actual, observed, after)
        self._expected = [new | old for old, new in zip(self._expected, actual, strict=True)]
        self._observed = observed

    def _check_around(self, observed: ObservedModule, after: str) -> None:
        """Starts afresh, and compares what the pass does not mean to change."""
        feeds, (initial, first, *_), is_intended = self._feeds, self._expected, _INTENDED[after]
        kept = {key: value for key, value in first.items() if not is_intended(key, value)}
        self._start(observed)
        if kept:
            actual = observed.run(feeds[:1])
            if not _is_taken(actual):
                kept = {key: value for key, value in kept.items() if key not in initial}
            self._compare([initial, kept], actual, observed, after)

    def _compare(
        self,
        expected: Sequence[Observation],
        actual: Sequence[Observation],
        observed: ObservedModule,
        after: str,
    ) -> None:
        for step in range(1, len(expected)):
            tolerance = RoundingBounds(expected[: step + 1], self._epsilon)
            for subject in expected[step]:
                if subject.kind is Observable.GRADIENT and observed.is_tile:
                    continue
                # State that is no longer written stays as it began.
                value = actual[step].get(subject, expected[0].get(subject))
                change = "it is gone" if value is None else tolerance.difference(subject, value)
                if change:
                    when = f" in step {step}" if step > 1 else ""
                    raise Error(f"{after} changes {subject}{when}: {change}")


def _coarsest_epsilon(module: ModuleOp) -> float:
    types = {x for op in module.walk() for x in op.result_types if isinstance(x, ShapedType)}
    return max((epsilon_of(x) for x in map(dtype_of, types) if is_float(x)), default=0)


def _is_taken(observations: Sequence[Observation]) -> bool:
    """Whether the last step counts. The runtime takes back one that does not advance the count."""
    return _STEP not in observations[-1] or bool(observations[-1][_STEP] != observations[-2][_STEP])


def _is_enough(observations: Sequence[Observation]) -> bool:
    """Whether a step has run on changed state, and so on updated weights if gradients add up."""
    initial, previous = observations[0], observations[-2]
    if not initial or not _is_taken(observations):
        return True
    names = {weight_of(subject.name) for subject in initial if is_accumulator(subject.name)}
    weights = [subject for subject in initial if subject.name in names]
    is_updated = any(not np.array_equal(initial[x], previous[x]) for x in weights)
    return len(observations) > 2 and (is_updated or not weights)


def _first_run(observed: ObservedModule) -> tuple[list[Arrays], list[Observation]]:
    """Inputs for each step on which the module runs, and its observations. Finite ones say most."""
    infos = signature_of(observed.module).inputs
    fallback: tuple[list[Arrays], list[Observation]] | None = None
    refusal: InputError | None = None
    accumulates = any(is_accumulator(subject.name) for subject in observed.state)
    most = _MAX_STEPS if accumulates else 2 if observed.state else 1
    for steps, largest_integer, signed in product(dict.fromkeys((most, 1)), (1, 0), (True, False)):
        feeds = [_seeded(infos, largest_integer, signed, step) for step in range(steps)]
        try:
            observations = observed.run(feeds, _is_enough)
        except InputError as error:
            refusal = error
            continue
        run = feeds[: len(observations) - 1], observations
        if all(np.isfinite(array).all() for array in observations[-1].values()):
            return run
        fallback = fallback or run
    if fallback is None:
        raise Error(f"the IR does not run on seeded inputs: {refusal}")
    return fallback


def _seeded(infos: Sequence[TensorInfo], largest_integer: int, signed: bool, step: int) -> Arrays:
    """Random inputs. Integers are 0 or 1, which suits indices, token types and masks alike."""
    generator = np.random.default_rng(step)
    inputs: Arrays = {}
    # Small sizes are quick, and unequal ones show a mixed-up axis.
    symbols = enumerate(symbols_in(size for info in infos for size in info.sizes or ()))
    sizes = {x.name: min(max(3 + 2 * n, x.low), x.high) for n, x in symbols}
    for info in infos:
        stated = info.sizes or [int(size or 0) for size in info.shape or ()]
        shape, dtype = [evaluate(size, sizes) for size in stated], np.dtype(info.dtype)
        if is_float(dtype):
            drawn = (
                generator.standard_normal(shape) if signed else generator.uniform(0.1, 0.9, shape)
            )
        else:
            drawn = generator.integers(0, largest_integer, shape, endpoint=True)
            if shape:
                # A mask that hides a whole row leaves attention undefined.
                drawn[..., :1] = largest_integer
        inputs[info.name] = np.asarray(drawn).astype(dtype)
    return inputs
