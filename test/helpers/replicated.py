"""Replicas as threads of this process, and the models on which they are specified."""

import numpy as np
from helpers.onnx_models import f32, op
from helpers.popart_models import graphcore, popart_model

from abele import Location, Options
from abele.compiler.pipeline import LOWERING, passes_for
from abele.dialects.module import symbols_of
from abele.dialects.names import to_ir
from abele.dialects.reference.interpreter import Interpreter
from abele.frontend.opening import open_source
from abele.passes.verify import check_module
from abele.protocol.request import CompileRequest
from abele.support.conventions.replicas import in_lockstep


def step_module(model, batch, options, training, plan=None):
    """The step just before lowering and the arrays that it binds."""
    source = open_source(model)
    names = {info.name for info in source.signature.inputs}
    shapes = {name: x.shape for name, x in batch.items() if name in names}
    module = source.transformed(
        passes_for(source, CompileRequest(shapes, options, training), plan)[: -len(LOWERING)]
    )
    check_module(module)
    return module, source.bound


def interpreted_steps(model, parts, options, training, weights, steps=1, plan=None):
    """Each replica's outputs in every step, and the whole `weights` that they end with."""
    modules = [step_module(model, part, options, training, plan) for part in parts]

    def replica(peers):
        interpreter = Interpreter(*modules[peers.rank], peers)
        outputs = [interpreter.run(parts[peers.rank]) for _ in range(steps)]
        return outputs, {name: interpreter.variable(to_ir(name).data) for name in weights}

    outputs, held = zip(*in_lockstep(len(parts), replica), strict=True)
    variables = symbols_of(modules[0][0])
    return outputs, {
        name: _whole(variables[to_ir(name).data], [x[name] for x in held]) for name in weights
    }


def _whole(variable, parts):
    if not variable.sharding:
        assert all(np.array_equal(part, parts[0]) for part in parts)
        return parts[0]
    flat, size = np.concatenate(parts), np.prod(variable.whole_shape)
    assert not flat[size:].any()
    return flat[:size].reshape(variable.whole_shape)


def split(batch, sizes):
    ends = np.cumsum(sizes)
    return [
        {k: x[end - n : end] for k, x in batch.items()} for n, end in zip(sizes, ends, strict=True)
    ]


def sharded(**fields):
    return Location(sharded=True, min_remote_elements=0, min_sharded_elements=2, **fields)


def _phased(**fields):
    return Options(phases=2, stages=2, recompute=True, outline=False, threads=1, **fields)


ON_IO_TILES = {"load_tiles": "io", "storage_tiles": "io"}
SIZES = [(7, 3, 5), (113, 103, 89), (32, 13, 128)]
CASES = {
    "whole": _phased(),
    "remote shards": _phased(weights=sharded(remote=True)),
    "remote shards beside IO tiles": _phased(weights=sharded(remote=True), io_tiles=128),
    "resident shards beside IO tiles": _phased(weights=sharded(), io_tiles=128),
    "remote and whole": _phased(weights=Location(remote=True)),
    "remote shards on IO tiles": _phased(weights=sharded(remote=True, **ON_IO_TILES), io_tiles=128),
    "resident shards on IO tiles": _phased(weights=sharded(**ON_IO_TILES), io_tiles=128),
}
SCALE, RATE = 0.26, 0.321


def three_weights(k, m, n):
    """`SCALE * sum(abs(A @ B + D + x))` in two phases, and its weights."""
    rng = np.random.default_rng(1013)
    shapes = {"A": (m, k), "B": (k, n), "D": (m, n)}
    weights = {name: f32(rng.uniform(-4, 4, shape)) for name, shape in shapes.items()}
    nodes = [
        op("MatMul", "A B", "E", __execution_phase=0),
        op("Add", "E D", "F", __execution_phase=1),
        op("Add", "F x", "C", __execution_phase=1),
        graphcore("L1", "C", "loss", reduction="Sum", **{"lambda": SCALE}),
    ]
    return popart_model(nodes, {"x": weights["D"]}, "C loss", **weights), weights


def three_weights_step(weights, x):
    """`C`, the loss and the gradients on one replica."""
    a, b, d = (weights[name].astype(np.float64) for name in "ABD")
    c = a @ b + d + x
    g = SCALE * np.sign(c)
    return {"C": c, "loss": SCALE * abs(c).sum(), "A.grad": g @ b.T, "B.grad": a.T @ g, "D.grad": g}
