"""The ops that draw random numbers."""

from math import inf, pi

import numpy as np

from ....dialects import graph
from ....dialects.graph import Combiner
from ....dialects.graph.expr import Expr
from ....dialects.graph.ops.training import RANDOM_BITS
from ....support.dtypes import BOOL, FLOAT32, FLOAT64, INT32, DType, Shape, is_float, is_integer
from ..building.importer import Unknown
from ..files.weights import element_type
from ..node import Node, expect
from ..rules import rule

_UNIFORM, _NORMAL = ("RandomUniform", "RandomUniformLike"), ("RandomNormal", "RandomNormalLike")
RANDOM_OP_TYPES = (*_UNIFORM, *_NORMAL, "Bernoulli", "Multinomial", "Dropout")

_DEFAULT_RATIO = 0.5


def _uniform(node: Node, shape: Shape, dtype: DType = FLOAT32, draw: int = 0) -> Expr:
    """The node's `draw`th tensor of numbers in [0, 1). They are f32, or f64 of twice the bits."""
    seed = node.setting("seed")
    # A float's bits, so that 0.25 and 0.5 are two seeds.
    word = None if seed is None else int(seed.view(np.int64))
    coarse = node.importer.random(shape, word, 2 * draw)
    if dtype != FLOAT64:
        return coarse
    fine = node.importer.random(shape, word, 2 * draw + 1)
    return coarse.cast(FLOAT64) + fine.cast(FLOAT64) * 2.0**-RANDOM_BITS


def _result_dtype(node: Node, like: Expr | None) -> DType:
    return like.dtype if like and not node.has("dtype") else element_type(node.integer("dtype"))


def _float_result(node: Node, like: Expr | None) -> tuple[Shape, DType]:
    dtype = _result_dtype(node, like)
    expect(is_float(dtype), f"it draws floats, so its dtype must be a float type, got {dtype}")
    return like.shape if like else tuple(node.integers("shape")), dtype


@rule(*_UNIFORM)
def random_uniform(node: Node, like: Expr | None = None) -> Expr:
    shape, dtype = _float_result(node, like)
    low, high, share = node.real("low"), node.real("high"), _uniform(node, shape, dtype)
    # Rounding must not reach `high`, which the interval leaves out.
    first, end = np.array([low, high], dtype)
    ends = sorted([float(first), float(np.nextafter(end, first))])
    return (low * (1 - share) + high * share).clip(*ends).cast(dtype)


@rule(*_NORMAL)
def random_normal(node: Node, like: Expr | None = None) -> Expr:
    """The Box-Muller transform."""
    shape, dtype = _float_result(node, like)
    radius = ((1 - _uniform(node, shape, dtype)).apply(graph.LogOp) * -2).sqrt()
    # Half a turn takes every value of the sine. There its series is short, and faster than `sin`.
    angle = (_uniform(node, shape, dtype, draw=1) - 0.5) * pi
    square, series = angle * angle, angle.like(1)
    for n in range(20 if dtype == FLOAT64 else 12, 0, -2):
        series = 1 - series * square * (1 / (n * (n + 1)))
    normal = radius * angle * series
    return (normal.scaled(node.real("scale")) + node.real("mean")).cast(dtype)


@rule("Bernoulli")
def bernoulli(node: Node, probability: Expr) -> Expr:
    """Ones with the given probability. The op's function body gives zeros with it instead."""
    expect(is_float(probability.dtype), f"its input must hold floats, got {probability.dtype}")
    drawn = _uniform(node, probability.shape, probability.dtype)
    return (drawn < probability.widen()).cast(_result_dtype(node, probability))


@rule("Multinomial")
def multinomial(node: Node, logits: Expr) -> Expr:
    """Inverse transform sampling. As in onnxruntime, a logit that is not finite is never drawn."""
    samples, dtype = node.integer("sample_size"), _result_dtype(node, None)
    expect(logits.rank == 2 and is_float(logits.dtype), "its input must be a matrix of floats")
    expect(logits.shape[1] != 0, "its input must have a class to draw")
    expect(samples > 0, f"sample_size must be at least 1, got {samples}")
    expect(is_integer(dtype), f"it draws classes, so dtype must be an integer type, got {dtype}")
    finite = logits.widen().where(logits.is_finite(), -inf)
    # In f32, the running sum would lose the rare classes of a large vocabulary.
    shares = finite.wrap(graph.SoftmaxOp(finite.value, 1)).cast(FLOAT64)
    sums = shares.wrap(graph.ScanOp(Combiner.SUM, shares.value, 1)).unsqueeze(1)
    total = sums.reduce(Combiner.MAX, [2])
    target = _uniform(node, (logits.shape[0], samples), FLOAT64).unsqueeze(2) * total
    # The second test keeps the class in range for a row without any finite logit.
    is_passed = (sums <= target) & (sums < total)
    return is_passed.cast(INT32).sum([2]).squeeze([2]).cast(dtype)


@rule("Dropout")
def dropout(
    node: Node, x: Expr, ratio: Expr | None = None, training: Expr | None = None
) -> list[Expr]:
    importer, mask_dtype = node.importer, BOOL if node.version >= 10 else x.dtype
    if node.version < 12:
        # These versions leave it to the runtime to know whether it trains.
        training = node.constant(importer.mode == "training", BOOL)
    ratio = ratio or node.constant(node.real("ratio", _DEFAULT_RATIO), FLOAT32)
    if importer.mode == "evaluation" or not training or any(map(node.is_zero, (training, ratio))):
        return [x, node.constant(1, mask_dtype, x.shape)]
    if not isinstance(known := importer.evaluate(ratio), Unknown):
        expect(((known >= 0) & (known < 1)).all(), f"its ratio must lie in [0, 1), got {known}")
        ratio = node.constant(known, ratio.dtype)
    wide = x.widen()
    ratio = ratio.reshape().cast(wide.dtype).where(training.reshape())
    trains = importer.mode == "training"
    drawn = importer.dropout_noise(x.shape) if trains else _uniform(node, x.shape)
    kept = drawn >= ratio.cast(FLOAT32)
    return [(wide * (1 / (1 - ratio))).where(kept).cast(x.dtype), kept.cast(mask_dtype)]
