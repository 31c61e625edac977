"""The pass that keeps a decoder's past in variables, and gives each token its own position."""

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ...dialects import graph
from ...dialects.diagnostics import IrError
from ...dialects.exchange import HostLoadOp
from ...dialects.graph import Emitter
from ...dialects.graph.ops.attention import WIDEST_HEAD
from ...dialects.graph.ops.cache import MOST_PLACES, cache_shape
from ...dialects.specialization import is_closed
from ...dialects.types import dtype_of, is_open, shape_of, tensor_type
from ...support.conventions.decoding import LOGITS, PLACES, POSITIONS
from ...support.dims import Dim, surely, upper
from ...support.dtypes import FLOAT32, INT64, widened
from ..analysis.blocks import main_block, outputs_of
from ..analysis.variables import frozen_variables
from ..base import Pass
from ..needs import A_PAST, A_STEP, PROGRAM, past_of
from ..utils.rewriting import emitter_at, emitter_for
from ..utils.symbols import erase_unused_variables, read_variable, state_variable
from .attention import AttentionFinder, Factor
from .emission import ScoreEmitter, TermEmitter, refusal
from .formulas import Formulas, values_without_data
from .terms import Application, ElementRef, Subscripts, Term, any_index, only_name


@dataclass(frozen=True)
class CacheInPlacePass(Pass):
    """Afterwards a decoder's step appends to variables and attends to them, and has no open size.

    Each input that has the past's length must be joined with one new row into an output. The pair
    becomes a variable of that input's name, with `capacity` places, and the inputs `positions` and
    `places` say where the token stands. Whatever was computed from the past's length is computed
    from the position. A mask becomes a window where it provably hides all keys from some distance
    on, and the rest of it the body of the scores. Other outputs than `logits` are dropped.
    """

    name = "graph-cache-in-place"
    needs = (*PROGRAM, A_PAST, A_STEP)
    is_essential = True

    capacity: int = 2048

    def rewrite(self, module: ModuleOp) -> None:
        if not 0 < self.capacity <= MOST_PLACES:
            raise IrError(f"a cache has 1 to {MOST_PLACES} places, got {self.capacity}", module)
        block = main_block(module)
        stores = [store for name, store in outputs_of(block).items() if name != LOGITS]
        loads = [op for op in block.ops if isinstance(op, HostLoadOp) and is_open(op.result)]
        presents = dict(filter(None, (_joined(store.value) for store in stores)))
        for load in loads:
            if load not in presents.values():
                raise refusal(load, f"no output is the input {load.stream_name!r} and one new row")
        for store in stores:
            Rewriter.erase_op(store)

        step = _Step(module, block, presents, self.capacity)
        # Last first, so that the masks and the repeated heads are dead when their turn comes.
        for op in reversed([*block.ops]):
            if is_trivially_dead(op) or (op in loads and not op.results[0].uses):
                Rewriter.erase_op(op)
            elif not all(map(is_closed, op.walk())):
                step.close(op)
        erase_unused_variables(module)


def _uncast(value: SSAValue) -> SSAValue:
    return _uncast(value.owner.input) if isinstance(value.owner, graph.CastOp) else value


def _joined(output: SSAValue) -> tuple[SSAValue, HostLoadOp] | None:
    """The concatenation that an output is and the past that it extends, if it is a present."""
    concat = _uncast(output).owner
    if not isinstance(concat, graph.ConcatOp) or len(concat.inputs) != 2:
        return None
    load, (batch, *others) = _uncast(concat.inputs[0]).owner, shape_of(concat.inputs[1])
    fits = concat.axis.value.data == 2 and batch == 1 and len(others) == 3 and others[1] == 1
    return (concat.result, load) if fits and isinstance(load, HostLoadOp) else None


class _Step:
    """The rewriter of the ops that take something of the past's length, and give fixed sizes."""

    def __init__(
        self, module: ModuleOp, block: Block, presents: Mapping[SSAValue, HostLoadOp], capacity: int
    ):
        self._block, self._presents, self._capacity = module.body.block, presents, capacity
        past, without_data = past_of(presents.values()), values_without_data(block)
        self._past = only_name(past)
        self._formula = Formulas(without_data, presents)
        self._finder = AttentionFinder(without_data, presents, past, frozen_variables(module))
        self._cache: dict[SSAValue, tuple[graph.VariableOp, Factor, bool]] = {}

        emit = emitter_at(
            InsertPoint.after(next(x for x in block.ops if isinstance(x, HostLoadOp)))
        )
        loads = (HostLoadOp(name, tensor_type([1], INT64)) for name in (POSITIONS, PLACES))
        self._positions, self._places = (emit.builder.insert(load).result for load in loads)

    def close(self, op: Operation) -> None:
        emit = emitter_for(op)
        if isinstance(op, graph.CheckOp):
            value, (low, high) = self._formula(op.value, ()), op.ends
            if isinstance(value, int | Dim) and surely(low, value) and surely(value, high):
                Rewriter.erase_op(op)
                return
        if not isinstance(op, graph.TensorOp) or is_open(op.result):
            raise refusal(op, "it works on a size that differs from token to token")
        if isinstance(op, graph.MatmulOp):
            value = self._attention(op, emit)
        else:
            index = any_index(shape_of(op.result))
            if (term := self._formula(op.result, index)) == ElementRef(op.result, index):
                raise refusal(op, "it reads the whole of the past, and is no attention")
            value = self._terms(emit, index).whole(term, dtype_of(op.result)).value
        Rewriter.replace_op(op, [], [value])

    def _terms(self, emit: Emitter, index: Subscripts) -> TermEmitter:
        return TermEmitter(emit, index, {self._past: emit.reshape(self._positions, ())})

    def _attention(self, op: graph.MatmulOp, emit: Emitter) -> SSAValue:
        found, dtype = self._finder.find(op), dtype_of(op.result)
        keys = self._appended(found.keys, True, op, emit)
        values = self._appended(found.values, False, op, emit)
        query = self._terms(emit, found.index).whole(found.query, dtype).value
        scores = ScoreEmitter(self._terms(emit, found.index[:3]), found.product, self._past)
        body = None if found.score == found.product else scores.body(found.score)
        attention = graph.CachedAttentionOp(
            [query, keys, values],
            self._places,
            self._positions,
            int(shape_of(op.result)[-1]),
            dtype,
            found.window,
            scores.extras,
            body,
        )
        return emit.reshape(emit(attention), shape_of(op.result))

    def _appended(self, factor: Factor, holds_keys: bool, op: Operation, emit: Emitter) -> SSAValue:
        """The cache, after the new row has been appended to it."""
        present = factor.present.value
        concat = present.owner
        assert isinstance(concat, graph.ConcatOp)
        load, (_, head, _, at) = self._presents[present], factor.present.index
        heads, width, dtype = upper(head) + 1, upper(at) + 1, dtype_of(load.result)
        if widened(dtype) != FLOAT32 or width > WIDEST_HEAD:
            limits = f"f32, f16 or bf16, and at most {WIDEST_HEAD} elements"
            raise refusal(op, f"a head of the cache must have {limits}, got {width} of {dtype}")
        if present not in self._cache:
            shape = cache_shape(heads, self._capacity, width, holds_keys)
            variable = state_variable(load.stream_name, dtype, shape)
            Rewriter.insert_op(variable, InsertPoint.at_start(self._block))
            self._cache[present] = variable, factor, holds_keys
        variable, *use = self._cache[present]
        if use != [factor, holds_keys]:
            raise refusal(op, f"two layers read {load.stream_name!r} in different ways")

        row = _on(factor.term, factor.present, ElementRef(concat.inputs[1], (0, head, 0, at)))
        new = self._terms(emit, (0, head, at)).whole(row, dtype).value
        emit.builder.insert(graph.AppendOp(variable, new, self._places, holds_keys))
        return read_variable(emit, variable).value


def _on(term: Term, old: ElementRef, new: ElementRef) -> Term:
    """The same applications on another element."""
    if isinstance(term, Application):
        return Application(term.op, tuple(_on(x, old, new) for x in term.operands))
    return new if term == old else term
