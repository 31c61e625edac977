"""Binding the inputs of a decoder's file to what they are in one step of one sequence."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.diagnostics import IrError
from ...dialects.exchange import HostLoadOp, HostStoreOp
from ...dialects.graph.expr import Expr
from ...dialects.names import from_word, from_words
from ...dialects.types import dtype_of, shape_of, tensor_type
from ...support.conventions.decoding import LOGITS, TOKENS
from ...support.dtypes import FLOAT32, INT64
from ..analysis.blocks import main_block, outputs_of
from ..base import Pass
from ..needs import A_PAST, PROGRAM, past_of
from ..utils.rewriting import emitter_at


@dataclass(frozen=True)
class BindStepPass(Pass):
    """Afterwards a decoder's step takes only `tokens[1]` and its past, and gives `logits[1, n]`.

    The step is that of one sequence and one new token, and the length of its past is its only open
    size. The input that `tokens` names holds the token. Those in `ones`, such as the attention
    mask, are filled with 1, those in `zeros` with 0, and those in `positions` with the past's
    length. The output that `logits` names is in f32.
    """

    name = "graph-bind-step"
    needs = (*PROGRAM, A_PAST)
    is_essential = True

    tokens: str = "input_ids"
    logits: str = LOGITS
    ones: str = ""
    zeros: str = ""
    positions: str = ""

    def rewrite(self, module: ModuleOp) -> None:
        block = main_block(module)
        loads = {op.stream_name: op for op in block.ops if isinstance(op, HostLoadOp)}
        tokens, store = from_word(self.tokens), outputs_of(block).get(from_word(self.logits))
        fills = {
            **dict.fromkeys(from_words(self.ones), 1),
            **dict.fromkeys(from_words(self.zeros), 0),
            **dict.fromkeys(from_words(self.positions), past_of(loads.values())),
        }
        for name in sorted({tokens, *fills} - loads.keys()):
            raise IrError(f"{self.name}: the program has no input {name!r}", module)
        if store is None:
            raise IrError(f"{self.name}: the program has no output {self.logits!r}", module)
        if set(shape_of(loads[tokens].result)) - {1} or set(shape_of(store.value)[:-1]) - {1}:
            raise IrError(f"{self.name}: a step has one token, and one row of logits", store)

        for name in (tokens, *fills):
            load = loads[name]
            emit = emitter_at(InsertPoint.before(load))
            shape, dtype = shape_of(load.result), dtype_of(load.result)
            if name == tokens:
                token = emit.builder.insert(HostLoadOp(TOKENS, tensor_type([1], INT64))).result
                value = emit.reshape(emit.cast(token, dtype), shape)
            else:
                value = emit.constant(fills[name], dtype, shape)
            Rewriter.replace_op(load, [], [value])
        row = Expr(store.value, emitter_at(InsertPoint.before(store)))
        Rewriter.replace_op(
            store, HostStoreOp(LOGITS, row.reshape(1, row.size).cast(FLOAT32).value)
        )
