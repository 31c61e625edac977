"""Passes in any order keep a program's results and state, or say what they lack.

`ABELE_ORDERS=5000` asks for that many cases of each kind, and `ABELE_ORDERS=5000:6000` for a range.
"""

import os
import warnings
from collections import Counter
from random import Random

import numpy as np
import pytest
from helpers.compiled import load, lowered
from helpers.random_graphs import random_graph
from helpers.random_graphs.batched import batched_graph, trained_graph
from xdsl.dialects.builtin import UnitAttr

import abele
from abele import ops
from abele.compiler.pipeline import ITEMS, LOWER
from abele.dialects.exchange.collectives import replicas_of
from abele.dialects.module import passes_done
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.registry import new_context
from abele.dialects.types import size_of
from abele.passes.analysis.variables import variables_of, written_symbols
from abele.passes.verify import check_module
from abele.support.conventions.replicas import in_lockstep
from abele.support.errors import CompilerWarning
from abele.tools.universe import UNIVERSE

SEEDS = range(*map(int, os.environ.get("ABELE_ORDERS", "30").split(":")))
RUNS, BATCH, WIDTH = 2, 4, 8

LOCATIONS = ["", "remote", "remote+gap=0", "remote+gap=0+io=on-demand", "remote+load_tiles=io"]
SERIALIZING = {
    "count": [2, 3],
    "method": ["unroll-dynamic", "unroll-static", "loop"],
    "schedule": ["isomorphic", "scheduler"],
    "concat_on_device_change": [True, False],
    "concat_on_phase_change": [True, False],
}
OPTIONS = {
    "graph-annotate-locations": {"weights": LOCATIONS},
    "graph-assign-phases": {"phases": [0, 2, 3, 5], "stages": [1, 1, 2]},
    "graph-serialize-batch": SERIALIZING,
    "graph-serialize-step": SERIALIZING,
    "graph-order-micro-batches": {"schedule": SERIALIZING["schedule"]},
    "graph-recompute": {"cheap": [True, False]},
    "graph-mirror-phases": {"phases": [0, 2, 3, 5]},
    "graph-reduce": {"small": [0, 16, 1 << 16], "window": [0, 1 << 20]},
    "graph-add-optimizer": {
        "optimizer": ["sgd", "sgd", "sgd", "adam", "lamb"],
        "rate": [0.05],
        # A large epsilon keeps Adam from magnifying the rounding of gradients near zero.
        "epsilon": [0.1],
        "clip_norm": [None, None, 0.5],
        "accumulation_steps": [1, 1, 2],
    },
    "graph-order-phases": {"stages": [1, 2]},
    "graph-locate": {
        **dict.fromkeys(("weights", "activations", "optimizer_state", "accumulators"), LOCATIONS),
        "io_tiles": [True, False],
    },
    "graph-shard": {"weights": ["", "sharded+min_sharded_elements=2"], "state_up_to": [0, 1000]},
    "graph-schedule-phases": {"order": ["interleaving", "batch", "batch-clustered-io"]},
    "graph-overlap-transfers": {"on": ["io", "compute"]},
    "graph-fit-variables": {"bytes": [0, 1 << 20]},
    "graph-fit-scratch": {"bytes": [0, 512, 4096], "window": [0, 256]},
    "graph-outline": {"threshold": [-1.0, 1.0]},
}

OTHER_MODELS = {"graph-bind-step", "graph-cache-in-place", "graph-batch-tokens"}
OTHER_MODELS |= {"graph-add-lora", "graph-load-adapter"}
"""The passes that need a decoder, linear layers or an adapter, and refuse most programs here."""

GRAPH_PASSES = [item.kind.name for item in ITEMS[: -len(LOWER.items)]]
GRAPH_PASSES = [name for name in GRAPH_PASSES if name not in OTHER_MODELS]
GRAPH_PASSES += ["graph-legalize", "graph-advance-preloads"]
MEANING = ["graph-select-loss", "graph-choose-trainables", "graph-weigh-loss", "graph-share-loss"]
MEANING += ["graph-differentiate", "graph-reduce", "graph-add-optimizer"]
"""The passes that change what a program computes. The reference has just these, in this order."""

HINDERING = ["graph-fuse-elementwise", "graph-legalize"]
HINDERING += ["graph-stream-variables", "graph-fit-variables"]
"""The passes after which `graph-differentiate` mostly refuses."""

REPLICATING = {"graph-share-loss", "graph-reduce", "graph-shard"}


def network(rng):
    """Layers with calls, writes in place, a remote buffer and a weight of more than a page."""
    b, numbers = abele.Builder(), np.random.default_rng(rng.randrange(1000))
    weights = []

    def weight(*shape):
        values = numbers.standard_normal(shape) / shape[0] ** 0.5
        weights.append(b.variable(f"w{len(weights)}", values))
        return weights[-1]

    def through_buffer(x):
        buffer = b.remote_buffer(f"buffer{len(weights)}", x.shape, "float64", 2)
        with b.in_sequence():
            buffer.store(x * weight(WIDTH), 1)
            return buffer.load(1)

    layers = [
        lambda x, _: ops.tanh(x @ weight(WIDTH, WIDTH) + weight(WIDTH)),
        lambda x, earlier: ops.relu_(x @ weight(WIDTH, WIDTH).T) + earlier,
        lambda x, earlier: ops.layer_norm(x, weight(WIDTH), weight(WIDTH)) * earlier,
        lambda x, _: ops.softmax(x @ weight(WIDTH, 72)) @ weight(72, WIDTH),
        lambda x, _: ops.call(lambda x, w: ops.tanh(x @ w), x, weight(WIDTH, WIDTH)),
        lambda x, _: through_buffer(x),
    ]
    values = [b.input("x", (BATCH, WIDTH), "float64")]
    for _ in range(rng.randint(1, 2)):
        values.append(rng.choice(layers)(values[-1], rng.choice(values)))
    b.output("loss", ops.mse_loss(values[-1], 1))
    return b.trace.module(), {"x": numbers.standard_normal((BATCH, WIDTH))}, dict(b.trace.bound)


class Case:
    """A program, and passes with their options in an order that is more or less shuffled."""

    def __init__(self, seed, trains):
        rng = Random(2 * seed + trains)
        self.graph, self.bound, steps = None, {}, rng.randint(1, 3)
        if rng.random() < 0.5:
            self.module, self.inputs, self.bound = network(rng)
        elif trains:
            self.module, self.inputs = trained_graph(seed, steps, BATCH, rng.choice([1, 2]))
        else:
            is_batched = rng.random() < 0.5
            self.graph = (
                batched_graph(seed, steps, BATCH, 2)
                if is_batched
                else random_graph(seed, 2 * steps)
            )
            self.module, self.inputs = self.graph.module, self.graph.inputs
        self.is_lowered = seed % 4 == 0
        is_network = "x" in self.inputs
        replicates = trains and is_network and rng.random() < 0.25
        if trains and is_network:
            for variable in variables_of(self.module).values():
                variable.trainable = UnitAttr()

        required = {"graph-differentiate", "graph-add-optimizer"} if trains else set()
        required |= REPLICATING if replicates else set()
        optional = {*GRAPH_PASSES} - {*MEANING} - REPLICATING
        optional |= {*MEANING[:3]} if trains and rng.random() < 0.4 else set()
        share, spread = rng.choice([0.15, 0.3, 0.5]), rng.choice([3, 10, 30, 1000])
        names = [
            n for n in GRAPH_PASSES if n in required or (n in optional and rng.random() < share)
        ]
        names += rng.choices(sorted(optional - {*MEANING}), k=rng.randint(0, 3))
        order = sorted(names, key=lambda name: GRAPH_PASSES.index(name) + rng.gauss(0, spread))
        if rng.random() < 0.9:
            # Most runs should get as far as being compared.
            meaning = iter(sorted({*order} & {*MEANING, "graph-shard"}, key=GRAPH_PASSES.index))
            order = [next(meaning) if n in (*MEANING, "graph-shard") else n for n in order]
            if trains and rng.random() < 0.8:
                last = order.index("graph-add-optimizer")
                turns = dict.fromkeys(MEANING[:4], -1) | dict.fromkeys(HINDERING, last + 0.5)
                turned = sorted(enumerate(order), key=lambda item: turns.get(item[1], item[0]))
                order = [name for _, name in turned]
            order = self._functionalized(order)
        # More than a few pieces would only take time.
        largest = max((size_of(op.type) for op in variables_of(self.module).values()), default=0)
        options = OPTIONS | {"graph-split-tensors": {"elements": [max(largest // 2, 24)]}}
        self.passes = [
            UNIVERSE.all_passes[name]()(
                **{key: rng.choice(values) for key, values in options.get(name, {}).items()}
            )
            for name in order
        ]

    @staticmethod
    def _functionalized(order):
        """The order, with `graph-functionalize` wherever an essential pass would ask for it."""
        mended = ["graph-functionalize"]
        for name in order:
            if name in (*MEANING, "graph-shard") and {"graph-inplace", "graph-legalize"} & {
                *mended
            }:
                mended.append("graph-functionalize")
            mended.append(name)
        return mended

    def reference(self):
        module = self.module.clone()
        UNIVERSE.all_passes["graph-functionalize"]()().apply(new_context(), module)
        for name in MEANING:
            for item in self.passes:
                if item.name == name:
                    item.apply(new_context(), module)
        return module

    def behaviour(self, module):
        """Each replica's outputs of each run, and the whole value of each variable in the end."""

        def run(peers):
            interpreter = Interpreter(module, self.bound, peers)
            inputs = {
                name: x * (1 + peers.rank) if peers.rank else x for name, x in self.inputs.items()
            }
            with np.errstate(all="ignore"):
                runs = [interpreter.run(inputs) for _ in range(RUNS)]
            return runs, {symbol: interpreter.variable(symbol) for symbol in variables_of(module)}

        runs, states = zip(*in_lockstep(replicas_of(module), run), strict=True)
        state = dict(states[0])
        for symbol, op in variables_of(module).items():
            if op.shard:
                joined = np.concatenate([each[symbol] for each in states])
                state[symbol] = joined[: np.prod(op.whole_shape, dtype=int)].reshape(op.whole_shape)
        return runs[0], state

    def check(self, reference, module, compiles):
        (expected, state), (actual, actual_state) = map(self.behaviour, (reference, module))
        # A weight whose gradient is simplified away has no optimizer state.
        lost = {name for name in state.keys() - actual_state.keys() if not state[name].any()}
        changing = written_symbols(reference) & state.keys() - lost
        if self.graph:
            # It knows how far rounding may move its first run, whose outputs hold its state.
            self.graph.check(actual[0])
            assert changing <= actual_state.keys()
        else:
            for ours, theirs in zip(actual, expected, strict=True):
                assert_close(ours, theirs)
            assert_close(*({name: x[name] for name in changing} for x in (actual_state, state)))
        if compiles and not self.bound and replicas_of(module) == 1:
            outputs = load(module).run(self.inputs)
            self.graph.check(outputs) if self.graph else assert_close(outputs, expected[0])


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], 1e-6, 1e-8, err_msg=name)


def outcome_of(case, compiles):
    """Whether the passes were refused, or else changed the IR, whose results are then compared."""
    module = case.module.clone()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CompilerWarning)
        for item in case.passes:
            try:
                item.apply(new_context(), module)
            except abele.Error:
                return "refused"
            if item.name in MEANING and passes_done(module)[-1:] != [item.name]:
                assert f"{item.name} is skipped" in str(caught[-1].message)
                return "refused"
            check_module(module)
        reference = case.reference()
    case.check(reference, module, compiles)
    if case.is_lowered:
        check_module(lowered(str(module)))
    return "unchanged" if str(module.body.ops.last) == str(reference.body.ops.last) else "changed"


@pytest.mark.parametrize("trains", [False, True], ids=["inference", "training"])
def test_any_order_gives_the_same_results_and_state_or_a_diagnostic(trains):
    outcomes = Counter()
    for seed in SEEDS:
        case = Case(seed, trains)
        try:
            outcomes[outcome_of(case, compiles=seed % 30 == 0)] += 1
        except Exception as error:
            error.add_note(f"seed {seed}: " + ",".join(str(item.spec()) for item in case.passes))
            raise
    assert outcomes["changed"] > len(SEEDS) / 2, outcomes
