"""A plugin for abele: the op `example.softsign`, and a pass that finds it spelled out."""

from dataclasses import dataclass

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from abele import extend
from abele.extend import graph


@irdl_op_definition
class SoftsignOp(extend.UnaryOp):
    """`x / (1 + |x|)`."""

    name = "example.softsign"


def kernel(emit: extend.BodyBuilder, op: SoftsignOp, x: SSAValue) -> SSAValue:
    divisor = emit(arith.AddfOp(emit(math.AbsFOp(x)), emit.constant(1, x)))
    return emit(arith.DivfOp(x, divisor))


def gradient(op: SoftsignOp, site: extend.Site) -> extend.Expr:
    rest = 1 - abs(site.y)
    return site.g * rest * rest


extend.register_op(
    SoftsignOp,
    semantics=lambda op, x: x / (1 + abs(x)),
    onnx=("com.example", "Softsign"),
    gradient=gradient,
    kernel=kernel,
)


class RecognizeSoftsign(RewritePattern):
    """x / (1 + abs(x)) -> softsign(x)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.DivOp, rewriter: PatternRewriter) -> None:
        x, divisor = op.lhs, extend.producer(op.rhs, graph.AddOp)
        is_float = op.result.type.element_type.name in ("f16", "bf16", "f32", "f64")
        if divisor is None or x.type != op.result.type or not is_float:
            return
        for one, other in (divisor.operands, divisor.operands[::-1]):
            magnitude = extend.producer(other, graph.AbsOp)
            if extend.splat_of(one) == 1 and magnitude is not None and magnitude.input is x:
                rewriter.replace(op, SoftsignOp(x))
                return


@extend.register_pass
@dataclass(frozen=True)
class RecognizeSoftsignPass(extend.Pass):
    """Afterwards no softsign is spelled out."""

    name = "example-recognize-softsign"

    def rewrite(self, module: ModuleOp) -> None:
        extend.apply_patterns(module, [RecognizeSoftsign()])
