"""Every method, context and count gives the results of the whole batch, on random graphs."""

from itertools import product
from random import Random

import numpy as np
import pytest
from helpers.compiled import compiled, load, lowered
from helpers.random_graphs import recipes
from helpers.random_graphs.batched import batched_graph, trained_graph
from helpers.training import parsed, transformed

from abele import SGD, Options
from abele.compiler.pipeline import LOWERING, pipeline
from abele.dialects.reference.interpreter import Interpreter
from abele.passes.analysis.variables import variables_of
from abele.passes.training.loss import SelectLossPass
from abele.passes.training.trainables.choose import ChooseTrainablesPass
from abele.passes.verify import check_module
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.runtime.machine import Machine

METHODS = ["unroll-dynamic", "unroll-static", "loop"]
COMBINATIONS = list(product(METHODS, ["forward", "backward"], [2, 3, 5]))
TRAINING = TrainingSpec("loss", SGD(1))

WITH_FEW_KERNELS = [recipes.arithmetic, recipes.reshape, recipes.transpose, recipes.reduce]


def draw(method, context, count, round):
    """A seed, a batch size, a number of devices and the options."""
    rng = Random(f"{method} {context} {count} {round}")
    options = Options(
        micro_batches=count,
        batch_method=method,
        batch_context=context,
        batch_schedule=rng.choice(["isomorphic", "scheduler"]),
        concat_on_device_change=rng.random() < 0.5,
        recompute=rng.random() < 0.3,
    )
    return rng.getrandbits(32), rng.randint(count, 6), rng.choice([1, 1, 2]), options


def compiled_for(module, options, training=None):
    done = [SelectLossPass.name, ChooseTrainablesPass.name] if training else []
    module = transformed(
        module, *pipeline(CompileRequest({}, options, training), done=done)[: -len(LOWERING)]
    )
    check_module(module)
    return module


def stepped(module, inputs):
    """The outputs of a step, and the weights after it."""
    interpreter = Interpreter(module)
    outputs = interpreter.run(inputs)
    weights = (symbol for symbol, op in variables_of(module).items() if op.trainable)
    return outputs | {symbol: interpreter.variable(symbol) for symbol in weights}


def assert_close(got, wanted):
    for name, array in wanted.items():
        np.testing.assert_allclose(got[name], array, 1e-7, 1e-7, err_msg=name, strict=True)


def check_inference(seed, batch, devices, options):
    case = batched_graph(seed, 8, batch, devices)
    module = compiled_for(case.module, options)
    case.check(Interpreter(parsed(str(module))).run(case.inputs))
    check_module(lowered(module))


def check_training(seed, batch, devices, options):
    module, inputs = trained_graph(seed, 6, batch, devices)
    wanted = stepped(compiled_for(module, Options(fuse=False, outline=False), TRAINING), inputs)
    module = compiled_for(module, options, TRAINING)
    assert_close(stepped(module, inputs), wanted)
    check_module(lowered(module))


def check_kernels(seed, batch, devices, options):
    case = batched_graph(seed, 5, batch, devices, ["f32"], WITH_FEW_KERNELS)
    case.check(load(compiled_for(case.module, options)).run(case.inputs))


def check_training_kernels(seed, batch, devices, options):
    module, inputs = trained_graph(seed, 4, batch, devices, [*WITH_FEW_KERNELS, recipes.matmul])
    wanted = stepped(compiled_for(module, Options(fuse=False, outline=False), TRAINING), inputs)
    machine = Machine(1)
    program = machine.load(compiled(compiled_for(module, options, TRAINING)))
    outputs = program.run(inputs)
    assert_close({name: outputs.get(name, machine.state.get(name)) for name in wanted}, wanted)


@pytest.mark.parametrize(("method", "context", "count"), COMBINATIONS)
def test_inference(method, context, count):
    check_inference(*draw(method, context, count, 0))


@pytest.mark.parametrize(("method", "context", "count"), COMBINATIONS)
def test_training(method, context, count):
    check_training(*draw(method, context, count, 0))


@pytest.mark.parametrize("method", METHODS)
def test_compiled(method):
    check_kernels(*draw(method, "forward", 3, 0))


def test_a_compiled_training_loop():
    check_training_kernels(*draw("loop", "backward", 3, 0))
