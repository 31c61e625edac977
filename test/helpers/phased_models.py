"""The models on which phases are specified, and tables of the transfers in their schedules."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
from helpers.onnx_models import f32, i64, noise, op
from helpers.popart_models import graphcore, popart_model

import abele

REMOTE = abele.Location(remote=True)
ON_DEMAND = replace(REMOTE, io="on-demand")
THROUGH_IO_TILES = replace(ON_DEMAND, load_tiles="io")
ON_IO_TILES = replace(REMOTE, io="preload", load_tiles="io", storage_tiles="io")

RELU, GELU = partial(op, "Relu"), partial(graphcore, "Gelu")

_KINDS = {
    ("exchange.load", "load"): "PL",
    ("exchange.load", "compute"): "OL",
    ("exchange.store", "compute"): "OS",
    ("exchange.store", "store"): "SS",
}


def everything(location):
    return dict.fromkeys(("weights", "activations", "optimizer_state", "accumulators"), location)


def at(phase, device=0):
    return {"__execution_phase": phase, "__ipu_number": device}


class _Layers:
    def __init__(self, weight_shape, activation=RELU):
        self.nodes, self.weights, self._shape = [], {}, weight_shape
        self._activation = activation

    def add(self, x, where):
        n = len(self.weights)
        weight = np.random.default_rng(n).standard_normal(self._shape)
        self.weights[f"w{n}"] = f32(weight * (2 / self._shape[-1]) ** 0.5)
        self.nodes += [
            op("MatMul", f"{x} w{n}", f"m{n}", **where),
            self._activation(f"m{n}", f"r{n}", **where),
        ]
        return f"r{n}"

    def model(self, last, where, x, **constants):
        loss = graphcore("L1", last, "loss", reduction="Mean", **{"lambda": 0.1}, **where)
        nodes, outputs = [*self.nodes, loss], f"{last} loss"
        return popart_model(nodes, {"x": x}, outputs, **self.weights, **constants), {"x": x}


def one_lane(count, stride, input_shape, weight_shape, loss_phase=None, activation=RELU):
    """Layers of matmul and activation, `stride` phases apart. Gives the model and its inputs."""
    layers, last = _Layers(weight_shape, activation), "x"
    for n in range(count):
        last = layers.add(last, at(n * stride))
    return layers.model(last, at(loss_phase or (count - 1) * stride), noise(*input_shape))


def two_lanes(groups, stride, device_of, loss_device, batch, weight_shape):
    """Groups of one and of two layers by turns, on two lanes that swap after each layer."""
    layers, lanes, size = _Layers(weight_shape), ["left", "right"], weight_shape[-1]
    bounds = {"start": i64([0]), "middle": i64([size]), "end": i64([2 * size]), "axis": i64([1])}
    layers.nodes += [
        op("Slice", "x start middle axis", "left", **at(0)),
        op("Slice", "x middle end axis", "right", **at(0)),
    ]
    for n in range(groups):
        for _ in range(1 + n % 2):
            places = [at(n * stride, device_of(n, lane)) for lane in (0, 1)]
            lanes = [*map(layers.add, lanes, places)][::-1]
    end = at((groups - 1) * stride, loss_device)
    layers.nodes.append(op("Sum", " ".join(lanes), "sum", **end))
    return layers.model("sum", end, noise(batch, 2 * size), **bounds)


def _options(**fields):
    return abele.Options(
        **{"outline": False, "merge_exchange": False} | everything(REMOTE) | fields
    )


def _apart(phases, micro_batches, activations=ON_DEMAND, **fields):
    """Each micro-batch crosses to the next phase and device by itself."""
    flags = {"concat_on_device_change": False, "concat_on_phase_change": False}
    return _options(
        phases=phases, micro_batches=micro_batches, activations=activations, **flags, **fields
    )


def two_stages(n=5, size=100):
    model = two_lanes(2 * n, 1, lambda group, lane: group % 2 + 2 * lane, 3, 1, (size, size))
    return *model, _options(phases=2 * n, stages=2)


def recomputed(n=5, k=4, size=100):
    fields = {"recompute": True, "phase_schedule": "batch", "io_tiles": 192}
    options = _options(phases=n, micro_batches=k, **fields, **everything(ON_IO_TILES))
    return *one_lane(n, 1, (2 * k, 1, size), (1, size, size)), options


def stride_two(n=5, k=4, size=100):
    return *one_lane(n, 2, (2 * k, size), (1, size, size)), _apart(2 * n - 1, k)


def stride_four(n=5, k=4, size=100, io_tiles=0):
    options = _apart(4 * n - 3, k, THROUGH_IO_TILES, io_tiles=io_tiles)
    return *one_lane(n, 4, (2 * k, size), (1, size, size)), options


def two_devices(n=5, k=4, size=100):
    model = two_lanes(2 * n, 2, lambda _, lane: lane, 0, 2 * k, (1, size, size))
    return *model, _apart(4 * n - 1, k)


def overlapped(schedule, k=4, size=100, activation=RELU):
    fields = {"batch_schedule": schedule, "io_tiles": 192, "merge_exchange": True}
    options = _apart(20, k, THROUGH_IO_TILES, weights=abele.Location(), **fields)
    return *one_lane(4, 4, (2 * k, size), (size, size), 16, activation), options


def table_of(schedule):
    """For each phase: preloads, on-demand loads and stores, scheduled stores, and IO copies."""
    table = defaultdict(Counter)
    for item in schedule:
        if item.op in ("exchange.load", "exchange.store"):
            table[item.phase][_KINDS[item.op, item.slot]] += 1
        elif item.op == "exchange.io_copy":
            table[item.phase]["IO"] += 1
    return {phase: dict(counts) for phase, counts in table.items()}
