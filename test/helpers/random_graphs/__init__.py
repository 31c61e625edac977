"""Small random modules, with inputs and with the results that any right compilation gives."""

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st

from abele.dialects.reference.interpreter import Interpreter
from abele.support.dtypes import DTYPES

from .grower import Grower
from .recipes import CONTROL_FLOW, RECIPES

_SAFETY = 4

SEEDED = settings(derandomize=True, deadline=None, database=None, phases=[Phase.generate])
"""Without shrinking, which spends minutes on smaller seeds that give unrelated graphs."""


class RandomGraph:
    """`@main` works on host streams and variables. The results are those of its first run.

    `errors` says how far rounding may move each output. Zero means that it is exact.
    """

    # Not a dataclass: to report a failure, Hypothesis would print every object in the IR.
    def __init__(self, module, inputs, errors, seed, steps):
        self.module, self.inputs, self.errors = module, inputs, errors
        self.expected = Interpreter(module).run(inputs)
        self._recipe = f"random_graph({seed}, {steps})"

    def __repr__(self):
        return self._recipe

    def check(self, outputs):
        assert outputs.keys() == self.expected.keys()
        for name, expected in self.expected.items():
            actual, error = outputs[name], _SAFETY * self.errors[name]
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
            if error:
                actual, expected = actual.astype(float), expected.astype(float)
                np.testing.assert_allclose(actual, expected, rtol=0, atol=error, err_msg=name)
            else:
                assert actual.tolist() == expected.tolist(), name


def random_graph(seed, steps, dtypes=tuple(DTYPES), control_flow=True):
    """Applies `steps` recipes, each of a few ops. `dtypes` names the types to start from."""
    grower = Grower(seed, [DTYPES[name] for name in dtypes])
    grower.grow(RECIPES + CONTROL_FLOW * control_flow, steps)
    return RandomGraph(*grower.finish(), seed, steps)


def graphs(max_steps=12, **options):
    """A Hypothesis strategy. A failure shows the seed and the steps for `random_graph`."""
    seeds, steps = st.integers(0, 2**32), st.integers(1, max_steps)
    return st.builds(lambda seed, steps: random_graph(seed, steps, **options), seeds, steps)
