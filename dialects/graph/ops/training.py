"""The ops that training adds: a loss, random numbers, unpooling, and a weight's gradient."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def
from xdsl.traits import EffectInstance, MemoryEffectKind, Resource

from ....support.dims import Size
from ....support.dtypes import FLOAT32, INT32, INT64, widened
from ...syntax import SIGNATURE, Integer, Integers, flag, integer, require
from ...types import dtype_of, rank_of, shape_of, tensor_type
from ..window import WindowAttr
from .base import TensorOp, same_shape
from .elementwise import FLOATS
from .linear import PoolOp, pooled_shape
from .variables import VariableSinkOp


@irdl_op_definition
class CrossEntropyOp(TensorOp):
    """`-log(softmax(row)[label])` for each row along the last axis, in f32 or f64.

    A row with the `ignore` label gives 0. Any other label out of range stops the run with an error.

    With `statistics` a row gives three numbers, along a new last axis: its loss, its largest logit
    `m`, and `log(sum(exp(row - m)))`. The gradient is computed from the last two.

    Example:
        %loss = graph.cross_entropy %logits, %labels ignore -100
          : tensor<2x10xf32>, tensor<2xi64> -> tensor<2xf32>
    """

    name = "graph.cross_entropy"
    logits = operand_def(TensorType)
    labels = operand_def(TensorType)
    ignore = opt_prop_def(Integer)
    statistics = opt_prop_def(UnitAttr)
    assembly_format = (
        f"$logits `,` $labels (`ignore` $ignore^)? (`statistics` $statistics^)? {SIGNATURE}"
    )

    def __init__(
        self,
        logits: SSAValue,
        labels: SSAValue,
        ignore: int | None = None,
        statistics: bool = False,
    ):
        ignored = None if ignore is None else integer(ignore)
        super().__init__([logits, labels], {"ignore": ignored, "statistics": flag(statistics)})

    @property
    def ignored_label(self) -> int | None:
        return None if self.ignore is None else self.ignore.value.data

    def infer_type(self) -> TensorType:
        logits, labels, kind = shape_of(self.logits), shape_of(self.labels), dtype_of(self.labels)
        require(logits and logits[-1] > 0, "the logits need an axis of classes", logits)
        require(
            same_shape(labels, logits[:-1]), f"labels must have shape {list(logits[:-1])}", labels
        )
        require(kind in (INT32, INT64), "labels must be i32 or i64", kind)
        shape = (*labels, 3) if self.statistics else labels
        return tensor_type(shape, widened(FLOATS.check(dtype_of(self.logits))))


@irdl_op_definition
class UnpoolOp(TensorOp):
    """The gradient of max pooling: zeros, plus each update at the first maximum of its window.

    Example:
        %y = graph.unpool %g like %x taps [2] window<{stride = 2}>
          : tensor<1x3x4xf32>, tensor<1x3x8xf32> -> tensor<1x3x8xf32>
    """

    name = "graph.unpool"
    updates = operand_def(TensorType)
    input = operand_def(TensorType)
    taps = prop_def(Integers)
    window = prop_def(WindowAttr)
    assembly_format = f"$updates `like` $input `taps` $taps `window` `` $window {SIGNATURE}"

    def __init__(self, updates: SSAValue, pool: PoolOp):
        super().__init__([updates, pool.input], {"taps": pool.taps, "window": pool.window})

    def infer_type(self) -> TensorType:
        shape = pooled_shape(shape_of(self.input), self.taps.get_values(), self.window)
        wanted = tensor_type(shape, widened(FLOATS.check(dtype_of(self.input))))
        require(self.updates.type == wanted, f"updates must be {wanted}", self.updates.type)
        return tensor_type(shape_of(self.input), dtype_of(wanted))


@irdl_op_definition
class RandomOp(TensorOp):
    """Uniform numbers in [0, 1), each a hash of the seed, the step, the stream and its position.

    It keeps no state, so a copy of the op gives the same numbers.

    Example:
        %y = graph.random %seed, %step stream 7 : tensor<i64>, tensor<i64> -> tensor<4xf32>
    """

    name = "graph.random"
    seed = operand_def(TensorType)
    step = operand_def(TensorType)
    stream = prop_def(Integer)
    assembly_format = f"$seed `,` $step `stream` $stream {SIGNATURE}"

    def __init__(self, seed: SSAValue, step: SSAValue, stream: int, shape: Sequence[Size]):
        super().__init__([seed, step], {"stream": integer(stream)}, tensor_type(shape, FLOAT32))

    def infer_type(self) -> TensorType:
        for operand in self.operands:
            is_counter = rank_of(operand) == 0 and dtype_of(operand) == INT64
            require(is_counter, "the seed and the step must be i64 scalars", operand.type)
        require(self.stream.value.data >= 0, "the stream must not be negative", self.stream)
        return tensor_type(shape_of(self.result), FLOAT32)


HASH_INCREMENT = 0x9E3779B97F4A7C15
HASH_ROUNDS = {
    8: ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)),
    4: ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)),
}
"""The shift and factor of each round `x = (x ^ x >> shift) * factor`, by bytes in a word.

They are the finalizers of SplitMix64 and MurmurHash3.
"""

RANDOM_BITS = 24
"""The bits of each random number, which are as many as an f32 holds exactly."""


@dataclass(frozen=True)
class _Optimizer(Resource):
    """The resource that `graph.gradient` writes, so that the op is not erased as dead."""

    def name(self) -> str:
        return "the optimizer"


@irdl_op_definition
class GradientOp(VariableSinkOp):
    """Hands a weight's whole gradient to the optimizer. When run, it does nothing.

    Example:
        graph.variable trainable @w : tensor<4xf32> = #graph.bound
        graph.gradient @w, %g : tensor<4xf32>
    """

    name = "graph.gradient"

    def effects(self) -> Iterable[EffectInstance]:
        yield EffectInstance(MemoryEffectKind.WRITE, None, _Optimizer())
