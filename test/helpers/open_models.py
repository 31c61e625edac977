"""Small models whose batch, lengths and sides are open, and their steps in the interpreter."""

import numpy as np
from helpers.onnx_models import f32, i64
from helpers.planned import weights
from helpers.small_models import parse

from abele import Options
from abele.compiler.pipeline import graph_passes, passes_for
from abele.dialects.reference.interpreter import Interpreter
from abele.frontend.opening import open_source
from abele.passes.verify import check_module
from abele.protocol.request import CompileRequest
from abele.support.dims import symbol

WORDS, WIDTH, LONGEST = 50, 8, 24
BATCH, LENGTH = symbol("batch", 0, 6), symbol("length", 0, LONGEST)


def transformer():
    """A layer with positions, two heads, dropout, and a product on the rows of all sequences."""
    graph = f"""model (int64[batch, length] ids) => (float[batch, length, {WORDS}] logits) {{
        lead = Shape(ids)  length = Shape<start = 1>(ids)
        words = Gather(table, ids)  places = Slice(positions, zero, length)
        h = Add(words, places)  n = LayerNormalization(h, scale)
        by_head = Concat<axis = 0>(lead, heads)  whole = Shape(h)
        p = MatMul(n, query)  r = Reshape<allowzero = 1>(p, by_head)
        q = Transpose<perm = [0, 2, 1, 3]>(r)  k = Transpose<perm = [0, 2, 3, 1]>(r)
        s = MatMul(q, k)  a = Softmax(s)  on = Constant<value = bool {{1}}>()
        d = Dropout(a, ratio, on)  o = MatMul(d, q)  t = Transpose<perm = [0, 2, 1, 3]>(o)
        u = Reshape<allowzero = 1>(t, whole)  rows = Flatten<axis = 2>(u)
        g = Gemm(rows, dense, bias)  e = Tanh(g)  f = Reshape<allowzero = 1>(e, whole)
        y = Add(h, f)  head = Transpose(table)  logits = MatMul(y, head)
    }}"""
    shapes = {"table": (WORDS, WIDTH), "positions": (LONGEST, WIDTH), "scale": (WIDTH,)}
    shapes |= {"query": (WIDTH, WIDTH), "dense": (WIDTH, WIDTH), "bias": (WIDTH,)}
    constants = {"zero": i64([0]), "heads": i64([2, WIDTH // 2]), "ratio": f32(0.25)}
    return parse(graph, **weights(**shapes), **constants)


def texts(batch, length):
    ids, labels = np.random.default_rng([batch, length]).integers(0, WORDS, (2, batch, length))
    labels[:, 2::3] = -100
    return {"ids": ids, "labels": labels}


def residual():
    """Strided convolutions, batch normalisation in training and both pools, before a mean."""
    graph = """model (float[batch, 3, height, width] x) => (float[batch, 5] y) {
        a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, first)
        b, new_mean, new_var = BatchNormalization<training_mode = 1>(a, scale, bias, mean, var)
        c = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(b)
        d = Conv<pads = [1, 1, 1, 1], group = 4>(c, second)  e = Add(c, d)  f = Tanh(e)
        g = AveragePool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(f)
        h = GlobalAveragePool(g)  i = Flatten(h)  y = MatMul(i, dense)
    }"""
    shapes = {"first": (4, 3, 3, 3), "second": (4, 1, 3, 3), "dense": (4, 5)}
    return parse(graph, **weights(**shapes, scale=(4,), bias=(4,), mean=(4,)), var=f32([1] * 4))


def pictures(batch, height, width):
    x = np.random.default_rng([batch, height]).standard_normal((batch, 3, height, width))
    return {"x": f32(x), "labels": np.arange(batch) % 5}


def graph_ir(model, shapes, training, plan=None, **options):
    """The program just before lowering, and the arrays that it binds."""
    source = open_source(model)
    request = CompileRequest(shapes, Options(**options), training)
    check_module(module := source.transformed(graph_passes(passes_for(source, request, plan))))
    return module, source.bound


def after_steps(program, feeds):
    """The outputs of each run, and the variables that train or change as they are at the end."""
    interpreter = Interpreter(*program)
    runs = [interpreter.run(feed) for feed in feeds]
    names = [op.sym_name.data for op in program[0].ops if getattr(op, "trainable", None)]
    outputs = {f"{name} {n}": x for n, run in enumerate(runs) for name, x in run.items()}
    return outputs | {name: interpreter.variable(name) for name in names}
