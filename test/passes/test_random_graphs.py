"""Every pass keeps the results of random graphs, alone and in the pipeline's order."""

from helpers.random_graphs import SEEDED, graphs
from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.parser import Parser

from abele.dialects import graph
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.registry import new_context
from abele.lowering.to_tile.legalize import LEGALIZING_PATTERNS
from abele.passes.canonicalize.recognize import RecognizePass
from abele.passes.canonicalize.simplify import SimplifyPass
from abele.passes.convolution.decompose import DecomposeConvPass
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.fuse.epilogues import FuseEpiloguesPass
from abele.passes.utils.rewriting import apply_patterns
from abele.passes.weights.fold_scales import FoldScalesPass
from abele.passes.weights.freeze import FreezePass
from abele.passes.weights.hoist import HoistPass
from abele.passes.weights.pack import PackWeightsPass

PIPELINE = (
    FreezePass(),
    SimplifyPass(),
    RecognizePass(),
    DecomposeConvPass(),
    FoldScalesPass(),
    PackWeightsPass(),
    HoistPass(),
    FuseElementwisePass(),
    FuseEpiloguesPass(),
)


def check(case):
    case.module.verify()
    case.check(Interpreter(case.module).run(case.inputs))


@settings(SEEDED, max_examples=80)
@given(graphs(max_steps=16))
def test_the_pipeline(case):
    for step in PIPELINE:
        step.rewrite(case.module)
        check(case)
    assert not any(isinstance(op, graph.ElementwiseOp) for op in case.module.walk())


@settings(SEEDED, max_examples=60)
@given(graphs(), st.lists(st.sampled_from(PIPELINE), min_size=1, max_size=8))
def test_any_order(case, steps):
    for step in steps:
        step.rewrite(case.module)
    check(case)


@settings(SEEDED, max_examples=30)
@given(graphs())
def test_legalizing_alone(case):
    apply_patterns(case.module, LEGALIZING_PATTERNS)
    check(case)


@settings(SEEDED, max_examples=15)
@given(graphs())
def test_printing_and_parsing_between_passes_changes_nothing(case):
    reparsed = case.module.clone()
    for step in PIPELINE:
        reparsed = Parser(new_context(), str(reparsed)).parse_module()
        step.rewrite(reparsed)
        step.rewrite(case.module)
    assert reparsed.is_structurally_equivalent(case.module)
