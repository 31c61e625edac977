import numpy as np
import pytest
from helpers.edge_cases import CASES
from helpers.onnx_models import assert_same, imported, info, interpret

from abele.dialects.reference.interpreter import Interpreter


@pytest.mark.parametrize("name", CASES)
def test_results(name, tmp_path):
    case = CASES[name]()
    assert_same(interpret(case.save(tmp_path), case.inputs), case.expected)


@pytest.mark.parametrize("name", [name for name, make in CASES.items() if make().gradients])
def test_stated_gradients_match_finite_differences(name):
    case, step = CASES[name](), 1e-2
    weights = imported(case.model)[1].weights
    for weight, want in case.gradients.items():
        value = weights[weight].read()
        case.model.graph.input.append(info(weight, value))
        run = Interpreter(imported(case.model, {weight: value.shape})[0]).run
        slopes = []
        for nudge in step * np.eye(value.size, dtype=value.dtype).reshape(-1, *value.shape):
            up, down = (run({**case.inputs, weight: value + d})["loss"] for d in (nudge, -nudge))
            slopes.append((up - down) / (2 * step))
        np.testing.assert_allclose(np.reshape(slopes, value.shape), want, atol=2e-3)
