"""Models with a few tensors that are large beside the rest, and the planner on them."""

import numpy as np
from helpers.small_models import parse

from abele import Options
from abele.compiler.planner import CandidateCompiler, Planner
from abele.dialects import tile
from abele.dialects.types import bytes_of
from abele.protocol.request import CompileRequest

VOCABULARY, WIDTH, TOKENS = 1000, 48, 6


def weights(dtype=np.float32, **shapes):
    random = np.random.default_rng(0)
    return {
        name: (random.standard_normal(shape) / np.prod(shape[1:]) ** 0.5).astype(dtype)
        for name, shape in shapes.items()
    }


def language_model(layers=2, dtype=np.float32, tied=True, vocabulary=VOCABULARY, width=WIDTH):
    """Gated layers between an embedding and a head."""
    shapes, lines = {"table": (vocabulary, width)}, ["h0 = Gather(table, ids)"]
    for n in range(layers):
        shapes |= {f"up{n}": (width, 4 * width), f"gate{n}": (width, 4 * width)}
        shapes |= {f"down{n}": (width, 4 * width), f"scale{n}": (width,)}
        lines.append(f"""
            n{n} = LayerNormalization(h{n}, scale{n})
            u{n} = MatMul(n{n}, up{n})  g{n} = MatMul(n{n}, gate{n})
            s{n} = Sigmoid(g{n})  m{n} = Mul(u{n}, s{n})
            t{n} = Transpose(down{n})  d{n} = MatMul(m{n}, t{n})
            h{n + 1} = Add(h{n}, d{n})""")
    shapes |= {} if tied else {"head": (vocabulary, width)}
    kind = "float" if dtype == np.float32 else "float16"
    graph = f"""model (int64[N, {TOKENS}] ids) => ({kind}[N, {TOKENS}, {vocabulary}] logits) {{
        {" ".join(lines)}
        last = Transpose({"table" if tied else "head"})
        logits = MatMul(h{layers}, last)
    }}"""
    return parse(graph, **weights(dtype, **shapes))


def tokens(count=4, seed=0):
    ids, labels = np.random.default_rng(seed).integers(0, VOCABULARY, (2, count, TOKENS))
    ids[0, :3], labels[0, :2] = (7, 7, -1), (-100, VOCABULARY - 1)
    return {"ids": ids, "labels": labels}


def convolutional():
    graph = """model (float[N, 4, 12, 12] x) => (float[N, 10] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first)  b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1]>(b, second)  d = Mul(c, scale)  e = Add(d, b)  f = Relu(e)
        g = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f)
        h = Flatten(g)
        y = Gemm<transB = 1>(h, dense)
    }"""
    shapes = {"first": (24, 4, 3, 3), "second": (24, 24, 3, 3), "scale": (24, 1, 1)}
    return parse(graph, **weights(**shapes, dense=(10, 24 * 36)))


def images(count=4):
    x = np.random.default_rng(0).standard_normal((count, 4, 12, 12)).astype(np.float32)
    return {"x": x, "labels": np.arange(count) % 10}


def shapes_of(feed):
    return {name: array.shape for name, array in feed.items() if name != "labels"}


def planned(source, feed, room, training=None, **options):
    """The plan, and the allocated tile IR."""
    request = CompileRequest(shapes_of(feed), Options(**options), training)
    plan = Planner(candidates := CandidateCompiler(source, request)).plan(room)
    return plan, candidates.compiled(plan)


def traffic(module):
    """The bytes that a run without loops reads and writes."""
    return tuple(
        sum(bytes_of(op.memory) for op in module.walk() if isinstance(op, kind))
        for kind in (tile.StartLoadOp | tile.LookupOp, tile.StartStoreOp)
    )
