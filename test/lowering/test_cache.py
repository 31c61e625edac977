"""The key-value cache: appends and attention on ragged batches, against plain attention in f64."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers.compiled import lowered, parse
from helpers.programs import noise

from abele.dialects import tile
from abele.dialects.graph.ops.cache import cache_shape
from abele.dialects.reference.interpreter import Interpreter
from abele.lowering.numba import emit
from abele.passes.analysis.variables import variables_of
from abele.passes.inplace.automatic import InplacePass
from abele.passes.outline.outline import OutlinePass
from abele.passes.streaming.by_budget.fit_variables import FitVariablesPass
from abele.runtime.cache import Cache
from abele.runtime.machine import Machine
from abele.runtime.storage.disk import DiskFile
from abele.support.dtypes import DTYPES
from abele.support.errors import InputError

# ALiBi: each head takes its slope times the distance off the scaled product.
SCORES = """scores {
^bb0(%product: f32, %key: i32, %own: i32, %slope: f32):
  %steps = arith.subi %key, %own : i32
  %distance = arith.sitofp %steps : i32 to f32
  %bias = arith.mulf %distance, %slope : f32
  %scale = arith.constant 0.25 : f32
  %scaled = arith.mulf %product, %scale : f32
  %score = arith.addf %scaled, %bias : f32
  graph.yield %score : f32
}"""


@dataclass(frozen=True)
class Layer:
    heads: int = 2
    group: int = 3
    depth: int = 24
    width: int = 21
    window: int | None = None
    stored: str = "f32"
    capacity: int = 800

    def module(self, tokens=None, layers=1, fill="nan"):
        """The program for so many tokens, or an open number. Unwritten places hold `fill`."""

        def tensor(*shape, element="f32"):
            sizes = "x".join(map(str, shape))
            return f"tensor<{sizes}x{element}>"

        def each(*shape, element="f32"):
            dims = "" if tokens else ", #graph.dims<t[0:512]>"
            return tensor(tokens or "?", *shape, element=element + dims)

        heads, group = self.heads, self.group
        k, v = (
            tensor(*cache_shape(heads, self.capacity, size, keys), element=self.stored)
            for size, keys in ((self.depth, True), (self.width, False))
        )
        new_k, new_v, index = each(heads, self.depth), each(heads, self.width), each(element="i64")
        q, y = each(heads, group, self.depth), each(heads, group, self.width)
        slopes, window = tensor(heads, group), f"window {self.window}" if self.window else ""
        inputs = {"q0": q, "k": new_k, "v": new_v, "places": index, "positions": index, "s": slopes}
        lines = [f'%{name} = exchange.host_load "{name}" : {type}' for name, type in inputs.items()]
        variables = []
        for n in range(layers):
            variables += [f"graph.variable @k{n} : {k} = dense<{fill}>"]
            variables += [f"graph.variable @v{n} : {v} = dense<{fill}>"]
            lines.append(f"""
                graph.append keys @k{n}, %k at %places : {new_k}, {index}
                graph.append @v{n}, %v at %places : {new_v}, {index}
                %k{n} = graph.read @k{n} : {k}
                %v{n} = graph.read @v{n} : {v}
                %q{n + 1} = graph.cached_attention %q{n}, %k{n}, %v{n} at %places, %positions
                  {window} with %s : {q}, {k}, {v}, {index}, {index}, {slopes} -> {y} {SCORES}
            """)
        lines += [f'exchange.host_store "y", %q{layers} : {y}', "return"]
        return parse("\n".join([*variables, "func.func @main() {", *lines, "}"]))

    @property
    def tensors(self):
        """The query, key and value of the token at each place, and the slopes."""
        shapes = (self.group, self.depth), (self.depth,), (self.width,)
        q, k, v = (noise(self.capacity, self.heads, *shape) for shape in shapes)
        return q, k, v[::-1], noise(self.heads, self.group) / 200

    def inputs(self, *runs):
        """A batch of runs, each the start of a sequence and a range of its positions."""
        places = np.array([start + n for start, positions in runs for n in positions], np.int64)
        positions = np.array([n for _, positions in runs for n in positions], np.int64)
        *tensors, slopes = self.tensors
        q, k, v = (x[places] for x in tensors)
        return {"q0": q, "k": k, "v": v, "places": places, "positions": positions, "s": slopes}

    def expected(self, inputs):
        q, k, v, slopes = self.tensors
        k, v = (x.astype(DTYPES[self.stored]).astype(float) for x in (k, v))
        results = np.empty((len(inputs["places"]), self.heads, self.group, self.width))
        for result, place, position in zip(
            results, inputs["places"], inputs["positions"], strict=True
        ):
            back = np.arange(min(position + 1, self.window or self.capacity))
            products = np.einsum("hgd,nhd->hgn", q[place], k[place - back])
            weights = np.exp(products / 4 - slopes[..., None] * back)
            weights /= weights.sum(-1, keepdims=True)
            result[...] = np.einsum("hgn,nhe->hge", weights, v[place - back])
        return results


def loaded(machine, module):
    return machine.load(emit(lowered(module), check_writes=True).compile(Cache()))


BATCHES = [
    [(16, range(300)), (400, range(1)), (547, range(130))],
    [],
    [(400, range(1, 2)), (16, range(300, 383)), (547, range(130, 131))],
    [(547, range(131, 253)), (16, range(383, 384)), (400, range(2, 9))],
]


@pytest.mark.parametrize(
    "layer",
    [
        Layer(),
        Layer(group=1, window=130),
        Layer(heads=1, group=101, depth=3, width=2, window=5),
        Layer(depth=40, width=70, stored="bf16"),
    ],
)
def test_ragged_batches(layer):
    module = layer.module()
    for engine in Interpreter(module), loaded(Machine(2), module):
        for batch in BATCHES:
            inputs = layer.inputs(*batch)
            np.testing.assert_allclose(engine.run(inputs)["y"], layer.expected(inputs), 0, 1e-5)


def on_disk(layer, tokens=None, piece=0):
    module = layer.module(tokens, fill="0.0")
    for each in FitVariablesPass(cache_piece=piece), InplacePass():
        each.rewrite(module)
    assert all(variable.remote for variable in variables_of(module).values())
    return module


@pytest.mark.parametrize(
    ("layer", "piece"), [(Layer(), 0), (Layer(heads=3, window=130, stored="bf16"), 80_000)]
)
def test_a_cache_on_disk_gives_the_same_bits(layer, piece):
    module = on_disk(layer, piece=piece)
    engines = Interpreter(module), loaded(Machine(2), module), loaded(Machine(2), layer.module())
    # Lone tokens far apart take more requests than may be in flight.
    scattered = [[(6 * n, range(at, at + 1)) for n in range(130)] for at in (0, 1)]
    for batch in BATCHES + scattered:
        inputs = layer.inputs(*batch)
        interpreted, remote, resident = (engine.run(inputs)["y"] for engine in engines)
        np.testing.assert_allclose(interpreted, layer.expected(inputs), 0, 1e-5)
        np.testing.assert_array_equal(remote, resident)


def test_a_run_moves_only_the_places_that_it_sees_and_appends(monkeypatch):
    moved, transfer, layer = [], DiskFile.transfer, Layer(window=130)

    def recording(self, offset, memory, is_store, staging):
        size = 4 * layer.heads * (layer.depth + layer.width)
        moved.append((is_store, offset // size, (offset + memory.size) // size))
        transfer(self, offset, memory, is_store, staging)

    monkeypatch.setattr(DiskFile, "transfer", recording)
    program = loaded(Machine(2), on_disk(layer))
    program.run(layer.inputs((400, range(9, 10)), (16, range(300, 304)), (547, range(1))))
    loads = [(False, 400, 409), (False, 187, 319)]
    assert moved == [*loads, (True, 409, 410), (True, 316, 320), (True, 547, 548)]


@pytest.mark.parametrize("layer", [Layer(), Layer(window=130), Layer(window=128, group=1)])
def test_a_token_has_the_same_bits_alone_and_in_any_batch(layer):
    machine, lone = Machine(2), layer.module(tokens=1)
    assert any(isinstance(op, tile.MergeAttentionOp) for op in lowered(lone).walk())
    batched, alone = loaded(machine, layer.module()), loaded(machine, lone)
    whole = batched.run(layer.inputs((400, range(400))))["y"]
    for position in 0, 15, 127, 128, 129, 257, 399:
        run = 400, range(position, position + 1)
        np.testing.assert_array_equal(alone.run(layer.inputs(run))["y"][0], whole[position])
        mixed = batched.run(layer.inputs((0, range(7)), run))["y"]
        np.testing.assert_array_equal(mixed[-1], whole[position])


def test_a_range_outside_a_cache_on_disk_stops_the_run():
    module, inputs = on_disk(Layer()), Layer().inputs((0, range(1)))
    for engine in Interpreter(module), loaded(Machine(2), module):
        for place, position, bad in (800, 0, 800), (900, 200, 900), (-1, 0, -1), (5, 6, -1):
            wrong = {"places": np.array([place]), "positions": np.array([position])}
            with pytest.raises(InputError, match=f"index {bad} is out of range"):
                engine.run(inputs | wrong)


@pytest.mark.parametrize("tokens", [None, 1])
def test_a_range_outside_the_cache_stops_the_run(tokens):
    layer = Layer()
    module, inputs = layer.module(tokens), layer.inputs((0, range(1)))
    for engine in Interpreter(module), loaded(Machine(2), module):
        for place, position, bad in (800, 0, 800), (-1, 0, -1), (5, 6, 6), (5, -2, -2):
            wrong = {"places": np.array([place]), "positions": np.array([position])}
            with pytest.raises(InputError, match=f"index {bad} is out of range"):
                engine.run(inputs | wrong)


def test_layers_share_a_function_and_copy_no_cache():
    layer = Layer(depth=21)
    module, inputs = layer.module(layers=3), layer.inputs((16, range(40)))
    wanted = Interpreter(module).run(inputs)["y"]
    OutlinePass().rewrite(module)
    InplacePass().rewrite(module)
    kinds = [type(op) for op in lowered(module).walk()]
    assert kinds.count(tile.CachedAttentionOp) == 1
    assert tile.CopyOp not in kinds
    np.testing.assert_allclose(loaded(Machine(2), module).run(inputs)["y"], wanted, 0, 1e-5)
