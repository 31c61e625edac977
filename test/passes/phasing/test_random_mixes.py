"""Any mix of phases, locations and the other transforms gives the plain run's results."""

from random import Random

import numpy as np
import pytest
from helpers.compiled import lowered, parse
from helpers.random_graphs import random_graph

import abele
from abele import ops
from abele.compiler.pipeline import LOWERING, passes_for, pipeline
from abele.dialects.reference.interpreter import Interpreter
from abele.frontend.opening import open_source
from abele.passes.verify import check_module
from abele.protocol.request import CompileRequest, TrainingSpec

pytestmark = pytest.mark.filterwarnings("ignore:.*(is recomputed|will train as one)")

BATCH, WIDTH = 6, 8


def draw_location(rng):
    return abele.Location(
        remote=rng.random() < 0.8,
        io=rng.choice([None, "preload", "on-demand"]),
        load_tiles=rng.choice(["compute", "io"]),
        storage_tiles=rng.choice(["compute", "io"]),
        min_remote_elements=rng.choice([0, 2, 2, 20]),
        gap=rng.choice([0, 1, 2, 2]),
    )


def draw_options(rng, phases, **choices):
    classes = ("weights", "activations", "optimizer_state", "accumulators")
    fields = {name: draw_location(rng) for name in classes}
    choices |= {
        "io_tiles": [0, 32],
        "phase_schedule": ["interleaving", "batch", "batch-clustered-io"],
        "batch_schedule": ["isomorphic", "scheduler", "overlap-io", "overlap-compute"],
        "outline_threshold": [-1, 1],
        **dict.fromkeys(("outline", "inplace", "merge_exchange", "fuse"), (True, True, False)),
        **dict.fromkeys(("concat_on_phase_change", "concat_on_device_change"), (True, False)),
    }
    fields |= {name: rng.choice(values) for name, values in choices.items()}
    if fields.get("batch_method") == "loop" and fields["batch_schedule"].startswith("overlap"):
        fields["batch_schedule"] = "isomorphic"
    return abele.Options(phases=phases, **fields)


class Network:
    """Layers that reach back to earlier ones and share weights, placed by hand or not at all."""

    def __init__(self, seed):
        self.rng, self._numbers = Random(seed), np.random.default_rng(seed)
        rng, b = self.rng, abele.Builder()
        self.builder, self.weights, self.stages = b, {}, rng.choice([1, 1, 2])
        values, phase, is_placed = [b.input("x", (BATCH, WIDTH))], 0, rng.random() < 0.6
        for _ in range(rng.randint(2, 6)):
            phase += rng.choice([0, 1, 1, 2, 4])
            device = phase % self.stages + self.stages * rng.choice([0, 0, 1])
            with b.placed(phase=phase, device=device) if is_placed else b.placed():
                values.append(self._layer(values[-1], rng.choice(values)))
        with b.placed(phase=phase, device=device) if is_placed else b.placed():
            b.output("y", values[-1])
            b.output("loss", ops.mse_loss(values[-1] @ self._weight(WIDTH, WIDTH), 1))
        self.phases = phase + rng.choice([2, 3]) if is_placed else rng.choice([0, 2, 3, 7])

    def _weight(self, *shape):
        alike = [weight for weight in self.weights.values() if weight.shape == shape]
        if alike and self.rng.random() < 0.25:
            return self.rng.choice(alike)
        name = f"w{len(self.weights)}"
        self.weights[name] = self.builder.variable(name, self.array(*shape) / WIDTH**0.5)
        return self.weights[name]

    def array(self, *shape):
        return self._numbers.standard_normal(shape, np.float32)

    def _layer(self, x, earlier):
        weight, half = self._weight, WIDTH // 2
        layers = [
            lambda: ops.tanh(x @ weight(WIDTH, WIDTH) + weight(WIDTH)),
            lambda: ops.relu_(x @ weight(WIDTH, WIDTH).T) + earlier,
            lambda: ops.layer_norm(x, weight(WIDTH), weight(WIDTH)) * earlier,
            lambda: ops.concat([x[:, half:] @ weight(half, half), earlier[:, :half]], 1),
            lambda: ops.softmax(x.reshape(BATCH, 2, half) @ weight(half, half)).reshape(x.shape),
            lambda: ops.call(lambda x, w: ops.tanh(x @ w), x, weight(WIDTH, WIDTH)),
            lambda: x - ops.mean(earlier, 0),
        ]
        return self.rng.choice(layers)()

    def training(self):
        """An optimizer, the plain options, and mixed ones that must give the same weights."""
        rng, clip = self.rng, self.rng.choice([None, None, 0.1])
        # A large epsilon keeps Adam from magnifying the rounding of gradients near zero.
        optimizer = rng.choice(
            [abele.SGD(0.1, 0.9, clip_norm=clip), abele.Adam(0.05, eps=0.1, clip_norm=clip)]
        )
        shared = {"accumulation_steps": rng.choice([1, 1, 2])}
        mixed = self.options(recompute=[False, True], **{k: [v] for k, v in shared.items()})
        return optimizer, abele.Options(**shared), mixed

    def options(self, **choices):
        own = {self.rng.choice(list(self.weights)): draw_location(self.rng)}
        return draw_options(
            self.rng,
            self.phases,
            stages=[self.stages],
            locations=[{}, own],
            micro_batches=[1, 2, 3, 4],
            batch_method=[None, "unroll-static", "loop"],
            batch_context=[None, "backward"],
            **choices,
        )


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], 1e-4, 1e-5, err_msg=name)


def graph_ir(network, options, training):
    source = open_source(network.builder)
    passes = passes_for(source, CompileRequest({"x": (BATCH, WIDTH)}, options, training))
    return source.transformed([item for item in passes if item not in LOWERING])


@pytest.mark.parametrize("seed", range(12))
def test_training_as_the_interpreter_runs_it(seed):
    network = Network(seed)
    optimizer, *both = network.training()
    batches, results = [{"x": network.array(BATCH, WIDTH)} for _ in range(4)], []
    for options in both:
        module = graph_ir(network, options, TrainingSpec("loss", optimizer))
        interpreter = Interpreter(module)
        losses = {"loss": [interpreter.run(batch)["loss"] for batch in batches]}
        results.append(losses | {name: interpreter.variable(name) for name in network.weights})
    check_module(lowered(module))
    assert_close(results[1], results[0])


@pytest.mark.parametrize("seed", range(100, 102))
def test_compiled_training_and_inference(seed):
    network = Network(seed)
    optimizer, *both = network.training()
    batches, results = [{"x": network.array(BATCH, WIDTH)} for _ in range(4)], []
    for options in both:
        with abele.TrainingSession(network.builder, optimizer=optimizer, options=options) as run:
            losses = {"loss": [*(run.step(x)["loss"] for x in batches), run.evaluate(batches[0])]}
            results.append(losses | {name: run.weight(name) for name in network.weights})
    for options, result in zip((None, network.options()), results, strict=True):
        result["y"], _ = abele.InferenceSession(network.builder, options).run(None, batches[0])
    assert_close(results[1], results[0])


@pytest.mark.parametrize("seed", range(24))
def test_graphs_with_every_op_state_and_control_flow(seed):
    rng, case = Random(seed), random_graph(seed, 4 + seed % 12)
    for item in pipeline(
        CompileRequest({}, draw_options(rng, rng.choice([0, 2, 5, 9]), stages=[1, 2]))
    ):
        if item not in LOWERING:
            item.rewrite(case.module)
    module = parse(str(case.module))
    check_module(module)
    case.check(Interpreter(module).run(case.inputs))
    check_module(lowered(module))
