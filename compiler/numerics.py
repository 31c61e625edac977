"""Finds the pass that changes a module's results, by running the IR on seeded inputs."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects.collectives import replicas_of
from ..dialects.interpreter import Interpreter
from ..frontend.mlir.inspection import signature_of
from ..lowering.numba import emit
from ..passes.analysis.levels import is_tile_ir
from ..passes.replicas.loss import ShareLossPass
from ..passes.replicas.reduce import ReducePass
from ..passes.training.add_optimizer import AddOptimizerPass
from ..passes.training.loss import SelectLossPass
from ..passes.utils.streams import streams_to_host
from ..protocol.signature import TensorInfo
from ..runtime.cache import Cache
from ..runtime.machine import Machine
from ..support.dtypes import Array, is_float
from ..support.errors import Error, InputError
from ..support.messages import shape_text
from ..support.replicas import Peers, in_lockstep
from ..support.training import LOSS_WEIGHT
from .driver import lowered

Arrays = dict[str, Array]


class NumericsCheck:
    """Holds a module's results from before the passes, to compare with those after each."""

    def __init__(self, module: ModuleOp):
        self._inputs, self._expected = _first_run(module)

    def check(self, module: ModuleOp, after: str) -> None:
        """Raises if the pass named `after` has changed a result."""
        if after in (SelectLossPass.name, ShareLossPass.name, ReducePass.name):
            # These change the inputs or the outputs on purpose.
            self._inputs, self._expected = _first_run(module)
            return
        try:
            actual = _results(module, self._inputs)
        except InputError as error:
            raise Error(f"after {after} the IR no longer runs: {error}") from None
        if after == AddOptimizerPass.name:
            self._expected.pop(LOSS_WEIGHT, None)
        for name, expected in self._expected.items():
            change = _change(expected, actual[name]) if name in actual else "it is gone"
            if change:
                raise Error(f"{after} changes the output {name!r}: {change}")


def _results(module: ModuleOp, inputs: Arrays) -> Arrays:
    """The module's results on the first replica, when all replicas have the same inputs."""
    return in_lockstep(replicas_of(module), lambda peers: _run(module, inputs, peers))[0]


def _run(module: ModuleOp, inputs: Arrays, peers: Peers) -> Arrays:
    if is_tile_ir(module):
        machine = Machine(peers=peers)
        try:
            return machine.load(emit(lowered(module)).compile(Cache())).run(inputs)
        finally:
            machine.close()
    module = module.clone()
    streams_to_host(module)
    with np.errstate(all="ignore"):
        return Interpreter(module, peers=peers).run(inputs)


def _first_run(module: ModuleOp) -> tuple[Arrays, Arrays]:
    """Inputs on which the module runs, and its results. Finite results, which say most, win."""
    infos = signature_of(module).inputs
    fallback: tuple[Arrays, Arrays] | None = None
    refusal: InputError | None = None
    for largest_integer, signed in product((1, 0), (True, False)):
        inputs = _seeded(infos, largest_integer, signed)
        try:
            results = _results(module, inputs)
        except InputError as error:
            refusal = error
            continue
        if all(np.isfinite(array).all() for array in results.values()):
            return inputs, results
        fallback = fallback or (inputs, results)
    if fallback is None:
        raise Error(f"the IR does not run on seeded inputs: {refusal}")
    return fallback


def _seeded(infos: Sequence[TensorInfo], largest_integer: int, signed: bool) -> Arrays:
    """Random inputs. Integers are 0 or 1, which suits indices, token types and masks alike."""
    generator = np.random.default_rng(0)
    inputs: Arrays = {}
    for info in infos:
        shape, dtype = [int(size or 0) for size in info.shape or ()], np.dtype(info.dtype)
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


def _change(expected: Array, actual: Array) -> str | None:
    """The first difference that rounding does not explain."""
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        old, new = (f"{array.dtype} {shape_text(array.shape)}" for array in (expected, actual))
        return f"it was {old} and is now {new}"
    if is_float(expected.dtype):
        # Reordered sums may lose half of the digits of the largest element.
        precision = float(np.spacing(np.ones((), expected.dtype))) ** 0.5
        old, new = expected.astype(np.float64), actual.astype(np.float64)
        largest = np.abs(old[np.isfinite(old)]).max(initial=0)
        wrong = ~np.isclose(new, old, rtol=0, atol=precision * largest, equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    at = tuple(int(index) for index in np.argwhere(wrong)[0])
    return (
        f"{wrong.sum()} of {wrong.size} elements differ; "
        f"at {list(at)}, {expected[at]!s} became {actual[at]!s}"
    )
