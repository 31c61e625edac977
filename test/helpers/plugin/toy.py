"""A plugin with an op for each mix of entries. Having its folder on the path installs it."""

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, f32
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from abele import extend


@irdl_op_definition
class ScaleOp(extend.ElementwiseOp):
    """`x * factor`, by a kernel."""

    name = "toy.scale"
    input = operand_def()
    factor = prop_def(FloatAttr)

    def __init__(self, input, factor=2.0):
        super().__init__([input], {"factor": FloatAttr(factor, f32)})


extend.register_op(
    ScaleOp,
    semantics=lambda op, x: x * op.factor.value.data,
    onnx=("my", "Scale"),
    gradient=lambda op, site: site.g * op.factor.value.data,
    kernel=lambda emit, op, x: emit(arith.MulfOp(x, emit.constant(op.factor.value.data, x))),
)


class RowOp(extend.TensorOp):
    input = operand_def()
    assembly_format = "$input attr-dict `:` type($input) `->` type($result)"

    def __init__(self, input):
        super().__init__([input])

    def infer_type(self):
        return self.input.type


@irdl_op_definition
class UnitOp(RowOp):
    """Each row of a matrix at length 1, by a decomposition alone."""

    name = "toy.unit"


def unit(op, x):
    return x / (x * x).sum([1]).sqrt()


extend.register_op(UnitOp, onnx=("my", "Unit"), decomposition=unit)


@irdl_op_definition
class PassOnOp(RowOp):
    """As `toy.unit`, but the gradient passes straight through, which tells the two apart."""

    name = "toy.pass_on"


extend.register_op(
    PassOnOp,
    onnx=("my", "PassOn"),
    gradient=lambda op, site: site.g,
    batch=lambda op: [extend.TilingAxis([0], 0)],
    decomposition=lambda op, x: x.apply(UnitOp),
)


@extend.register_pass
@dataclass(frozen=True)
class AmplifyPass(extend.Pass):
    """Multiplies each `toy.scale` by `n`, so that the results tell how often the pass has run."""

    name = "toy-amplify"
    n: int = 2

    def rewrite(self, module):
        for op in module.walk():
            if isinstance(op, ScaleOp):
                op.factor = FloatAttr(op.factor.value.data * self.n, f32)
