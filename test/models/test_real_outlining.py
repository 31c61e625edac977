"""Real models' layers share one function, and run the steps that they would without it."""

from collections import Counter

import numpy as np
import pytest
from helpers.compiled import lowered
from helpers.traces import trace

import abele
from abele.compiler.pipeline import LOWERING, passes_for
from abele.dialects import tile
from abele.dialects.module import entry_of, functions_of
from abele.frontend.opening import open_source
from abele.passes.analysis import initializers_of
from abele.protocol.request import CompileRequest

pytestmark = pytest.mark.models


def compute_sets(module):
    """Initializers run once, and outlining leaves them alone."""
    once = initializers_of(module := lowered(module))
    functions = (f for f in functions_of(module) if f.sym_name.data not in once)
    return sum(isinstance(op, tile.ComputeSetOp) for f in functions for op in f.walk())


def work(module):
    scratch, launches = trace(module)
    return scratch, Counter(launch[:3] for launch in launches)


@pytest.mark.parametrize(
    ("name", "layers", "share"),
    [("bert", 12, 0.25), ("minilm", 6, 0.25), ("distilgpt2", 6, 0.3), ("resnet50", 5, 0.6)],
)
def test_layers_share_their_code(name, layers, share, folder):
    source = open_source(folder / f"{name}.onnx")
    shapes = {key: x.shape for key, x in np.load(folder / f"{name}.inputs.npz").items()}
    plain, shared = (
        source.transformed(
            passes_for(source, CompileRequest(shapes, abele.Options(outline=on)))[: -len(LOWERING)]
        )
        for on in (False, True)
    )
    calls = (op for op in entry_of(lowered(shared)).walk() if isinstance(op, tile.CallOp))
    assert max(Counter(call.callee for call in calls).values()) == layers
    assert compute_sets(shared) <= share * compute_sets(plain)
    assert work(shared) == work(plain)
