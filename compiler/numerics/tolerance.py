"""The bounds on what rounding may change, and the description of a larger difference."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ...support.conventions.training import GRADIENT_SUFFIX, state_name, weight_of
from ...support.dtypes import Array, DType, is_float
from ...support.messages import shape_text
from .observation import Observable, Observation, Subject

_LAST_PLACES = 4
"""The units in the last place by which each step's sum of a variable and its update may differ."""


def epsilon_of(dtype: DType) -> float:
    return float(np.spacing(np.ones((), dtype)))


class RoundingBounds:
    """The bounds on rounding after the last of some steps, from their expected observations.

    State is measured by how much it has changed, so that a small update counts. `epsilon` is that
    of the coarsest float type in the program.
    """

    def __init__(self, observations: Sequence[Observation], epsilon: float):
        self._observations, self._epsilon = observations, epsilon
        self._scales: dict[Subject, float] = {}
        self._largest: dict[str, float] = defaultdict(float)
        for subject, array in observations[-1].items():
            if is_float(array.dtype):
                with np.errstate(invalid="ignore"):
                    change = array.astype(np.float64) - observations[0].get(subject, np.zeros(()))
                self._scales[subject] = scale = _largest(change)
                if family := _family(subject):
                    self._largest[family] = max(self._largest[family], scale)

    def difference(self, subject: Subject, actual: Array) -> str | None:
        """The first difference that rounding does not explain."""
        expected = self._observations[-1][subject]
        if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
            old, new = (f"{array.dtype} {shape_text(array.shape)}" for array in (expected, actual))
            return f"it was {old} and is now {new}"
        if not (wrong := actual != expected).any():
            return None
        if is_float(expected.dtype):
            old, new = expected.astype(np.float64), actual.astype(np.float64)
            with np.errstate(invalid="ignore"):
                wrong &= ~(np.abs(new - old) <= self._bound(subject, old))
            wrong &= ~(np.isnan(old) & np.isnan(new))
        if not wrong.any():
            return None
        at = tuple(int(index) for index in np.argwhere(wrong)[0])
        return (
            f"{wrong.sum()} of {wrong.size} elements differ; "
            f"at {list(at)}, {expected[at]!s} became {actual[at]!s}"
        )

    def _bound(self, subject: Subject, values: Array) -> Array | float:
        steps, scale = len(self._observations) - 1, self._scales[subject]
        own, family = epsilon_of(self._observations[-1][subject].dtype), _family(subject)
        if family is None and steps == 1:
            # Reordered sums may lose half of the digits of the largest element.
            return own**0.5 * scale
        # A gradient that is zero in exact arithmetic holds the rounding errors of the others.
        noise = self._epsilon**0.75 * self._largest[family] if family else 0
        bound = self._epsilon ** (1 / 3) * scale + noise
        if subject not in self._observations[0]:
            return bound
        bound += _LAST_PLACES * steps * own * np.abs(np.nan_to_num(values, posinf=0, neginf=0))
        amplified, share = self._amplified(subject)
        return np.where(amplified, np.inf, bound + share * scale)

    def _amplified(self, weight: Subject) -> tuple[Array, float]:
        """The elements whose gradient has been mere rounding, which Adam makes a full update.

        The second result is the share of them that are not zero, by which Lamb's norms may differ.
        """
        name = weight.name.removeprefix(state_name("master", ""))
        moment = Subject(Observable.VARIABLE, state_name("second_moment", name))
        amplified, share = np.zeros((), bool), 0.0
        noise = self._epsilon**0.75 * self._largest[_family(moment) or ""] ** 0.5
        for observation in self._observations:
            if (
                moment in observation
                and (sizes := np.sqrt(observation[moment].astype(np.float64))).any()
            ):
                is_small = sizes <= max(noise, self._epsilon**0.5 * _largest(sizes))
                amplified = amplified | is_small
                share = max(share, float((is_small & (sizes > 0)).mean()))
        is_silent = moment in self._scales and not self._scales[moment] and noise > 0
        return amplified | is_silent, share


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _family(subject: Subject) -> str | None:
    """A name for the tensors that are of one scale with this one. A plain output stands alone."""
    if subject.kind is Observable.OUTPUT:
        return Observable.GRADIENT if subject.name.endswith(GRADIENT_SUFFIX) else None
    if subject.kind is Observable.VARIABLE and (weight := weight_of(subject.name)) is not None:
        return subject.name.removesuffix(weight)
    return subject.kind
