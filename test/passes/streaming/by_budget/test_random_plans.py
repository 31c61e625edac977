"""Any plan keeps the results of random graphs."""

import pytest
from helpers.compiled import load
from helpers.random_graphs import SEEDED, graphs
from hypothesis import given, settings
from hypothesis import strategies as st

from abele import Options
from abele.compiler.pipeline import LOWERING, pipeline
from abele.dialects.reference.interpreter import Interpreter
from abele.passes.streaming.by_budget import fit_variables, pressure
from abele.passes.verify import check_module
from abele.protocol.request import CompileRequest
from abele.support.plan import Plan

sizes = st.sampled_from([0, 64, 512, 1 << 20])
plans = st.builds(
    Plan, piece=st.sampled_from([1, 3, 8, 20]), resident=sizes, scratch=sizes, window=sizes
)


@pytest.fixture(autouse=True, scope="module")
def tiny_pages():
    """Else no tensor of these graphs would be worth a transfer."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pressure, "PAGE", 1)
        patch.setattr(fit_variables, "PAGE", 1)
        yield


def follow(case, plan, fuse=True):
    for item in pipeline(CompileRequest({}, Options(fuse=fuse)), plan=plan)[: -len(LOWERING)]:
        item.rewrite(case.module)
    check_module(case.module)


@settings(SEEDED, max_examples=50)
@given(graphs(), plans, st.booleans())
def test_the_interpreter_agrees_and_lowering_is_sound(case, plan, fuse):
    follow(case, plan, fuse)
    case.check(Interpreter(case.module).run(case.inputs))
    for item in LOWERING:
        item.rewrite(case.module)
    check_module(case.module)


@settings(SEEDED, max_examples=3)
@given(graphs(max_steps=5, dtypes=("f32",)), plans)
def test_the_kernels_agree(case, plan):
    follow(case, plan)
    case.check(load(case.module).run(case.inputs))
