"""The transforms do their work through rewrite patterns, each of which is one local rewrite.

Each case runs a pass on the small programs of its lit file, and watches the patterns as they run.
"""

import pkgutil
from contextlib import suppress
from importlib import import_module
from inspect import isabstract
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers.training import parsed
from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import RewritePattern
from xdsl.utils.arg_spec import parse_pipeline

from abele.dialects.registry import new_context
from abele.support.errors import ModelError
from abele.tools.universe import UNIVERSE

LIT = Path(__file__).parents[1] / "lit" / "passes"


class Case(NamedTuple):
    file: str
    """A lit file, whose first folder is that of the transform."""

    spec: str
    patterns: str
    """The names of the transform's patterns that must rewrite something."""

    sign: str
    """IR text that only the work of the pass adds."""

    @property
    def transform(self):
        return self.file.split("/")[0]


CASES = [
    Case("phasing/assign", "graph-assign-phases{phases=3 stages=2}", "AssignPhase", "phase = 2"),
    Case("phasing/place", "graph-place", "AssignPhase", "device = "),
    Case(
        "phasing/mirror",
        "graph-mirror-phases{phases=3}",
        "MirrorPhase MoveUpdateToWeight",
        "phase = 4",
    ),
    Case("phasing/device_copies", "graph-copy-between-devices", "InsertDeviceCopy", "device_copy"),
    Case(
        "batch_serialization/serialize",
        "graph-serialize-batch",
        "UnrollSegment JoinMicroBatches",
        "micro_batch = 1",
    ),
    Case(
        "batch_serialization/serialize",
        "graph-serialize-step{method=loop}",
        "LoopSegment",
        "scf.for",
    ),
    Case(
        "outline/outline", "graph-outline", "HoistOperand DeferAssignment ReplaceWithCall", "call @"
    ),
    Case("outline/micro_batches", "graph-outline", "ReplaceWithCall ShareArgument", "call @"),
    Case("inplace/automatic", "graph-inplace", "OverwriteCarried OverwriteUnviewed", " inplace "),
    Case("inplace/views", "graph-inplace", "OverwriteAny", " inplace "),
    Case(
        "streaming/by_phase/stream_variables",
        "graph-stream-variables",
        "RematerializeViews Reload AssignToStore",
        "exchange.load",
    ),
    Case(
        "streaming/by_phase/stream_activations",
        "graph-stream-activations",
        "Spill Reload",
        "exchange.store",
    ),
    Case("streaming/io_copies", "graph-copy-through-io-tiles", "InsertIoCopy", "io_copy"),
    Case("streaming/merge", "graph-merge-exchanges", "MergeTransfers", "exchange.multi"),
    Case("streaming/rows", "graph-assign-rows", "AssignRow", " row "),
    Case("streaming/by_budget/sink_weights", "graph-sink-weights", "SinkOperands", "graph.read"),
    Case(
        "streaming/by_budget/split_tensors",
        "graph-split-tensors{elements=32}",
        "SplitSegment",
        "piece = 0",
    ),
    Case(
        "streaming/by_budget/join_pieces",
        "graph-split-tensors{elements=32}",
        "SplitSegment JoinPieces",
        "graph.concat",
    ),
    Case(
        "streaming/by_budget/fit_variables",
        "graph-fit-variables{bytes=20000}",
        "ReadResidentPiece ReadToLoad GatherToLookup",
        "exchange.load",
    ),
    Case(
        "streaming/by_budget/fit_scratch",
        "graph-fit-scratch{bytes=49152}",
        "ForwardValue Spill Reload InsertWait",
        "exchange.store",
    ),
]
pytestmark = pytest.mark.filterwarnings("ignore:.* is skipped")
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.file}: {case.spec}")


def patterns_of(transform):
    """The public pattern classes that are defined in a transform's folder."""
    package = import_module(f"abele.passes.{transform}")
    names = [x.name for x in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    return [
        kind
        for module in map(import_module, names)
        for name, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, RewritePattern) and not isabstract(kind)
        if kind.__module__ == module.__name__ and not name.startswith("_")
    ]


def signs_added(case, *tolerated):
    """Runs the pass on each program of the file, and counts the signs of its work."""
    (spec,), added = parse_pipeline(case.spec), 0
    for text in (LIT / f"{case.file}.mlir").read_text().split("// -----\n"):
        module = parsed(text)
        added -= str(module).count(case.sign)
        # Some programs of a lit file are there to be refused.
        with suppress(ModelError, *tolerated):
            UNIVERSE.all_passes[spec.name]().from_spec(spec).apply(new_context(), module)
        added += str(module).count(case.sign)
    return added


@each_case
def test_the_work_is_done_by_patterns_on_ops_inside_functions(case, monkeypatch):
    rewrites = []

    def watched(match_and_rewrite):
        def method(self, op, rewriter):
            parent = op.parent_op()
            match_and_rewrite(self, op, rewriter)
            if rewriter.has_done_action:
                rewrites.append((type(self).__name__, parent))

        return method

    for kind in patterns_of(case.transform):
        monkeypatch.setattr(kind, "match_and_rewrite", watched(kind.match_and_rewrite))
    assert signs_added(case) > 0
    assert {name for name, _ in rewrites} >= set(case.patterns.split())
    assert [name for name, parent in rewrites if isinstance(parent, ModuleOp | None)] == []


@each_case
def test_without_its_patterns_a_pass_does_not_do_its_work(case, monkeypatch):
    for kind in patterns_of(case.transform):
        monkeypatch.setattr(kind, "match_and_rewrite", lambda self, op, rewriter: None)
    # A pass may stumble when it then erases an op that is still used, or looks for a new one.
    assert signs_added(case, ValueError, KeyError) == 0


@pytest.mark.parametrize("transform", sorted({case.transform for case in CASES}))
def test_the_docstring_of_a_pattern_is_an_equation(transform):
    headlines = {x.__name__: (x.__doc__ or "").partition("\n")[0] for x in patterns_of(transform)}
    assert headlines
    assert {name: line for name, line in headlines.items() if " -> " not in line} == {}
