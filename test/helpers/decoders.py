"""Tiny decoders in the style of optimum's exports, and onnxruntime stepping them as the oracle."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from abele.compiler.pipeline import passes_for, position_of
from abele.frontend.onnx.source import OnnxSource
from abele.passes.phasing.place import PlacePass
from abele.passes.verify import check_module
from abele.protocol.decoding import DecodingSpec, decoder_of
from abele.protocol.options import Options
from abele.protocol.request import CompileRequest
from abele.support.dims import symbol

LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class Tiny:
    """A decoder's architecture. `Tiny().model()` is like Llama, with seeded random weights."""

    vocabulary: int = 50
    layers: int = 2
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 8
    context: int = 64
    embedding: str = "rotary"
    """How positions enter: `rotary`, `learned` or `alibi`."""

    positions: str = "input"
    """Where they come from: the `input` position_ids, the `past`'s length, or the mask's `sum`."""

    window: int | None = None
    """The keys that a token sees, itself included."""

    soft_cap: float | None = None
    prunes_head: bool = False
    seed: int = 0
    style: str = "optimum"
    """Whose spelling: `optimum`, ONNX's own ops as `torch` exports them, or `genai`."""

    @property
    def width(self):
        return self.heads * self.head_size

    def model(self):
        kinds = {"optimum": DecoderGraph, "torch": TorchGraph, "genai": GenaiGraph}
        return kinds[self.style](self).model()


class DecoderGraph:
    """The nodes of a `Tiny`. `g.Add(x, 1.0)` adds a node, and constants for its other operands."""

    opsets = (("", 18),)

    def __init__(self, tiny):
        self.tiny, self.rng = tiny, np.random.default_rng(tiny.seed)
        self.nodes, self.initializers = [], []

    def __getattr__(self, kind):
        def add(*operands, name=None, **attributes):
            inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
            name = name or f"{kind}_{len(self.nodes)}"
            self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
            return name

        return add

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        return self.Constant(value=numpy_helper.from_array(array))

    def weight(self, name, *shape, scale=None, mean=0.0):
        values = self.rng.normal(mean, scale or shape[0] ** -0.5, shape)
        self.initializers.append(numpy_helper.from_array(np.float32(values), name))
        return name

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def shape(self, *sizes):
        parts = (self.Unsqueeze(n, [0]) if isinstance(n, str) else [n] for n in sizes)
        return self.Concat(*parts, axis=0)

    def linear(self, x, name, rows, columns):
        return self.MatMul(x, self.weight(f"{name}.weight", rows, columns))

    def norm(self, x, name):
        mean = self.ReduceMean(self.Pow(x, 2.0), [-1])
        x = self.Mul(x, self.Div(1.0, self.Sqrt(self.Add(mean, 1e-5))))
        return self.Mul(self.weight(f"{name}.weight", self.tiny.width, scale=0.1, mean=1.0), x)

    def prepare(self):
        """Adds what all layers share: the sizes, the positions, the mask and the angles."""
        t = self.tiny
        self.batch, self.length = self.size("input_ids", 0), self.size("input_ids", 1)
        past = self.size("past_key_values.0.key", 2)
        self.total = self.Add(past, self.length)
        queries, keys = self.Range(past, self.total, 1), self.Range(0, self.total, 1)
        if t.positions == "sum":
            counts = self.Sub(self.CumSum("attention_mask", 1), 1)
            self.positions = self.Slice(counts, self.shape(past), [2**62], [1])
        else:
            self.positions = (
                self.Unsqueeze(queries, [0]) if t.positions == "past" else "position_ids"
            )

        distance = self.Sub(self.Unsqueeze(queries, [1]), keys)
        seen = self.GreaterOrEqual(distance, 0)
        if t.window:
            seen = self.And(seen, self.Less(distance, t.window))
        real = self.Cast(self.Unsqueeze("attention_mask", [1, 2]), to=TensorProto.BOOL)
        self.mask = self.Where(self.And(seen, real), 0.0, LOWEST)
        if t.embedding == "alibi":
            slopes = -(0.5 ** np.arange(1, t.heads + 1)).reshape(-1, 1, 1)
            bias = self.Mul(self.Cast(distance, to=TensorProto.FLOAT), slopes)
            self.mask = self.Add(self.mask, bias)
        if t.embedding == "rotary":
            at = self.Cast(self.Unsqueeze(self.positions, [1, 3]), to=TensorProto.FLOAT)
            angles = self.Mul(at, 100.0 ** -np.linspace(0, 1, t.head_size // 2, endpoint=False))
            angles = self.Concat(angles, angles, axis=-1)
            self.cos, self.sin = self.Cos(angles), self.Sin(angles)

    def rotated(self, x):
        half = self.tiny.head_size // 2
        low, high = self.Slice(x, [0], [half], [3]), self.Slice(x, [half], [2**62], [3])
        turned = self.Concat(self.Neg(high), low, axis=-1)
        return self.Add(self.Mul(x, self.cos), self.Mul(turned, self.sin))

    def cached(self, new, name):
        """Past and new keys or values, with each head repeated for the queries of its group."""
        t = self.tiny
        x = self.Concat(f"past_key_values.{name}", new, axis=-2, name=f"present.{name}")
        if (group := t.heads // t.kv_heads) == 1:
            return x
        spread = self.shape(self.batch, t.kv_heads, group, self.total, t.head_size)
        x = self.Expand(self.Unsqueeze(x, [2]), spread)
        return self.Reshape(x, self.shape(self.batch, t.heads, self.total, t.head_size))

    def attention(self, x, n):
        """Layer `n`'s attention, up to its output projection."""
        t = self.tiny

        def heads(name, count):
            y = self.linear(x, f"layers.{n}.{name}_proj", t.width, count * t.head_size)
            y = self.Reshape(y, self.shape(self.batch, self.length, count, t.head_size))
            return self.Transpose(y, perm=[0, 2, 1, 3])

        q, k, v = heads("q", t.heads), heads("k", t.kv_heads), heads("v", t.kv_heads)
        if t.embedding == "rotary":
            q, k = self.rotated(q), self.rotated(k)
        k, v = self.cached(k, f"{n}.key"), self.cached(v, f"{n}.value")
        scores = self.Mul(self.MatMul(q, self.Transpose(k, perm=[0, 1, 3, 2])), t.head_size**-0.5)
        if t.soft_cap:
            scores = self.Mul(self.Tanh(self.Div(scores, t.soft_cap)), t.soft_cap)
        y = self.MatMul(self.Softmax(self.Add(scores, self.mask), axis=-1), v)
        y = self.Transpose(y, perm=[0, 2, 1, 3])
        return self.Reshape(y, self.shape(self.batch, self.length, t.width))

    def model(self):
        t = self.tiny
        self.prepare()
        x = self.Gather(self.weight("embed.weight", t.vocabulary, t.width, scale=1.0), "input_ids")
        if t.embedding == "learned":
            table = self.weight("positions.weight", t.context, t.width, scale=1.0)
            x = self.Add(x, self.Gather(table, self.positions))
        for n in range(t.layers):
            name = f"layers.{n}"
            y = self.attention(self.norm(x, f"{name}.norm"), n)
            x = self.Add(x, self.linear(y, f"{name}.o_proj", t.width, t.width))
            y = self.norm(x, f"{name}.mlp_norm")
            gate, up = (self.linear(y, f"{name}.{w}_proj", t.width, 48) for w in ("gate", "up"))
            y = self.Mul(self.Mul(gate, self.Sigmoid(gate)), up)
            x = self.Add(x, self.linear(y, f"{name}.down_proj", 48, t.width))
        x = self.norm(x, "norm")
        if t.prunes_head:
            x = self.Slice(x, [-1], [2**62], [1])
        self.MatMul(x, self.weight("head.weight", t.width, t.vocabulary), name="logits")

        def info(name, *shape, type=TensorProto.FLOAT):
            return helper.make_tensor_value_info(name, type, shape)

        rows = {"input_ids": "length", "attention_mask": "past + length"}
        takes_positions = any("position_ids" in node.input for node in self.nodes)
        rows |= {"position_ids": "length"} if takes_positions else {}
        inputs = [info(name, "batch", n, type=TensorProto.INT64) for name, n in rows.items()]
        outputs = [info("logits", "batch", 1 if t.prunes_head else "length", t.vocabulary)]
        for name in (f"{n}.{kind}" for n in range(t.layers) for kind in ("key", "value")):
            inputs.append(info(f"past_key_values.{name}", "batch", t.kv_heads, "past", t.head_size))
            outputs.append(info(f"present.{name}", "batch", t.kv_heads, "total", t.head_size))
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid(*opset) for opset in self.opsets]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


class TorchGraph(DecoderGraph):
    """A `Tiny` in ONNX's own RMSNormalization and RotaryEmbedding."""

    opsets = (("", 23),)

    def norm(self, x, name):
        weight = self.weight(f"{name}.weight", self.tiny.width, scale=0.1, mean=1.0)
        return self.RMSNormalization(x, weight, epsilon=1e-5)

    def tables(self):
        """The cosines and the sines at every position."""
        t = self.tiny
        rates = 100.0 ** -np.linspace(0, 1, t.head_size // 2, endpoint=False)
        angles = np.arange(t.context)[:, None] * rates
        for name, table in (("cos_cache", np.cos(angles)), ("sin_cache", np.sin(angles))):
            if name not in (x.name for x in self.initializers):
                self.initializers.append(numpy_helper.from_array(np.float32(table), name))
        return "cos_cache", "sin_cache"

    def rotated(self, x):
        positions = self.Expand(self.positions, self.shape(self.batch, self.length))
        return self.RotaryEmbedding(x, *self.tables(), positions)


class GenaiGraph(TorchGraph):
    """A rotary `Tiny` as onnxruntime-genai builds it. onnxruntime needs heads of 16 or more."""

    opsets = (("", 21), ("com.microsoft", 1))

    def norm(self, x, name):
        weight = self.weight(f"{name}.weight", self.tiny.width, scale=0.1, mean=1.0)
        return self.SimplifiedLayerNormalization(x, weight, epsilon=1e-5)

    def prepare(self):
        count = self.ReduceSum("attention_mask", [1], keepdims=0)
        self.last = self.Cast(self.Sub(count, 1), to=TensorProto.INT32)
        self.total = self.Cast(self.size("attention_mask", 1), to=TensorProto.INT32)

    def attention(self, x, n):
        t = self.tiny
        counts = t.heads, t.kv_heads, t.kv_heads
        parts = [self.rng.normal(0, t.width**-0.5, (t.width, k * t.head_size)) for k in counts]
        name = f"layers.{n}.qkv_proj.weight"
        self.initializers.append(numpy_helper.from_array(np.float32(np.hstack(parts)), name))
        past = f"past_key_values.{n}.key", f"past_key_values.{n}.value"
        y = self.GroupQueryAttention(
            *(self.MatMul(x, name), "", "", *past, self.last, self.total, *self.tables()),
            domain="com.microsoft",
            num_heads=t.heads,
            kv_num_heads=t.kv_heads,
            do_rotary=1,
            local_window_size=t.window or -1,
            softcap=t.soft_cap or 0.0,
        )
        self.nodes[-1].output.extend([f"present.{n}.key", f"present.{n}.value"])
        return y


class Stepper:
    """onnxruntime on a decoder's file, one token of one sequence at a time."""

    def __init__(self, model, head_size=None):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
        self.session = onnxruntime.InferenceSession(source, options)
        self.inputs = {x.name: x for x in self.session.get_inputs()}
        self.empty = {
            name: np.zeros((1, x.shape[1], 0, head_size or x.shape[3]), _FLOATS[x.type])
            for name, x in self.inputs.items()
            if name.startswith("past")
        }

    def _step(self, token, position, cache):
        feed = {"input_ids": [[token]], "position_ids": [[position]]}
        feed["attention_mask"] = [[1] * (position + 1)]
        feed = {name: np.int64(x) for name, x in feed.items() if name in self.inputs}
        names = [name.replace("past_key_values", "present") for name in cache]
        logits, *present = self.session.run(["logits", *names], feed | cache)
        cache.update(zip(list(cache), present, strict=True))
        return logits.reshape(-1)

    def logits(self, tokens):
        """The logits after each of the tokens."""
        cache = dict(self.empty)
        return np.array([self._step(token, n, cache) for n, token in enumerate(tokens)])

    def greedy(self, prompt, count):
        """The `count` most likely tokens after the prompt."""
        tokens, cache = list(prompt), dict(self.empty)
        for n in range(len(prompt) + count - 1):
            logits = self._step(tokens[n], n, cache)
            if n + 1 == len(tokens):
                tokens.append(int(logits.argmax()))
        return tokens[len(prompt) :]


_FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def request_for(source, tokens=None, wanted=None, context=64, capacity=128, hints=None, **options):
    """The request for a decoder's program, by default on open numbers of tokens."""
    spec = DecodingSpec(decoder_of(source.signature, hints), capacity, context)
    tokens, wanted = tokens or symbol("tokens", 1, 64), wanted or symbol("wanted", 0, 64)
    return CompileRequest.to_decode(spec, tokens, wanted, Options(**options))


def ragged_module(model, **settings):
    """The decoder's program at the end of the first stage, and the arrays that it binds."""
    source = OnnxSource(model)
    passes = passes_for(source, request_for(source, **settings))
    module = source.transformed(passes[: position_of(PlacePass, passes)])
    check_module(module)
    return module, source.bound


def ragged_feed(*runs, wanted=None):
    """The inputs for runs of `(first place of the sequence, first position, tokens)`."""
    rows = [(x, n, base + n) for base, start, run in runs for n, x in enumerate(run, start)]
    tokens, positions, places = np.int64(rows).T.copy()
    wanted = np.int64(range(len(rows)) if wanted is None else wanted)
    return {"tokens": tokens, "positions": positions, "places": places, "wanted": wanted}
