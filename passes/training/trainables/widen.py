"""Training in f32 the weights that a model merely stores in 16 bits."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ....dialects.graph import CastOp, FileAttr, ReadOp, VariableOp
from ....dialects.graph.marks import STORED_NARROW
from ....dialects.types import dtype_of, shape_of, tensor_type
from ....support.dtypes import FLOAT32
from ...analysis.variables import variables_of, written_symbols
from ...base import Pass
from ...needs import BEFORE_GRADIENTS, VALUES
from ...utils.rewriting import apply_patterns


@dataclass
class ReadWidened(RewritePattern):
    """cast(read(@w), f32) -> read(@w), once @w holds f32"""

    widened: Mapping[str, VariableOp]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReadOp, rewriter: PatternRewriter) -> None:
        variable = self.widened.get(op.symbol)
        if variable is None or op.result.type == variable.type:
            return
        wide = rewriter.replace_value_with_new_type(op.result, variable.type)
        for cast in [use.operation for use in wide.uses]:
            rewriter.replace(cast, [], [wide])


def _is_only_widened(read: ReadOp) -> bool:
    users = (use.operation for use in read.result.uses)
    return all(isinstance(op, CastOp) and dtype_of(op.result) == FLOAT32 for op in users)


@dataclass(frozen=True)
class WidenTrainablesPass(Pass):
    """Afterwards a `trainable` variable marked `stored_narrow` holds f32, if all its uses cast it.

    Its file's 16-bit elements are widened as they are loaded. So the model computes with the very
    weights that the optimizer updates, and neither they nor their gradients are ever rounded.
    """

    name = "graph-widen-trainables"
    needs = (*VALUES, BEFORE_GRADIENTS)

    def rewrite(self, module: ModuleOp) -> None:
        variables = variables_of(module).items()
        marked = {x: op for x, op in variables if op.trainable and STORED_NARROW in op.attributes}
        if not marked:
            return
        reads = defaultdict[str, list[ReadOp]](list)
        for op in module.walk():
            if isinstance(op, ReadOp):
                reads[op.symbol].append(op)
        written, widened = written_symbols(module), dict[str, VariableOp]()
        for symbol, op in marked.items():
            source, dtype = op.source, dtype_of(op.type)
            if not (isinstance(source, FileAttr) and source.data.is_raw and dtype.itemsize == 2):
                continue
            if symbol not in written and all(map(_is_only_widened, reads[symbol])):
                op.source = FileAttr(replace(source.data, stored=dtype))
                op.type = tensor_type(shape_of(op.type), FLOAT32)
                del op.attributes[STORED_NARROW]
                widened[symbol] = op
        apply_patterns(module, [ReadWidened(widened)])
