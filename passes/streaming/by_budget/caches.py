"""Moving layers of a decoder's cache to disk, where a run reads and writes only what it must."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import graph
from ....dialects.exchange.transfers import LoadOp, StoreOp
from ....dialects.graph.expr import Expr, concat, stack
from ....dialects.graph.ops.cache import places_in
from ....dialects.types import dtype_of, shape_of
from ....support.sizes import ceil_div
from ...utils.rewriting import (
    apply_once,
    emitter_for,
    pass_name_on,
    with_operands,
)
from ...utils.symbols import state_variable
from ..patterns import replace_value


@dataclass(frozen=True, eq=False)
class LayerCache:
    """Keys and values that serve one attention alone, after its tokens are appended to each."""

    attention: graph.CachedAttentionOp
    variables: Sequence[graph.VariableOp]
    appends: Sequence[graph.AppendOp]


def layer_caches(block: Block, variables: Mapping[str, graph.VariableOp]) -> Iterator[LayerCache]:
    """The caches that can go to disk. Their layout changes there, so they must start as zeros."""
    accesses: dict[str, list[Operation]] = defaultdict(list)
    for op in (op for outer in block.ops for op in outer.walk()):
        if isinstance(op, graph.VariableAccessOp):
            accesses[op.symbol].append(op)

    def append_of(half: SSAValue, attention: graph.CachedAttentionOp) -> graph.AppendOp | None:
        if not (isinstance(read := half.owner, graph.ReadOp) and half.has_one_use()):
            return None
        (first, *others), source = accesses[read.symbol], variables[read.symbol].source
        if not isinstance(first, graph.AppendOp) or others != [read] or first.parent is not block:
            return None
        is_blank = isinstance(source, graph.LiteralAttr) and not source.elements.any()
        return first if is_blank and first.places is attention.places else None

    for op in (op for op in block.ops if isinstance(op, graph.CachedAttentionOp)):
        keys, values = append_of(op.keys, op), append_of(op.values, op)
        if keys and values and keys.keys and not values.keys:
            halves = [variables[keys.symbol], variables[values.symbol]]
            if dtype_of(op.keys) == dtype_of(op.values):
                yield LayerCache(op, halves, [keys, values])


@dataclass
class AttendOnDisk(RewritePattern):
    """attention(q, append(@k, k), append(@v, v)) -> attention(q, scatter(concat(k, v), load @kv))

    The load spans the places that are seen, and a store to `@kv` the tokens' own. That is repeated
    for each piece of the heads. The load waits for no token, and can start early.
    """

    caches: Mapping[Operation, LayerCache]
    elements: int
    _spans: dict[object, SSAValue] = field(default_factory=dict[object, SSAValue])

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.CachedAttentionOp, rewriter: PatternRewriter) -> None:
        if (cache := self.caches.get(op)) is None:
            return
        emit = emitter_for(op)
        query, places, dtype = Expr(op.query, emit), Expr(op.places, emit), dtype_of(op.keys)
        new = concat([Expr(append.new, emit).cast(dtype) for append in cache.appends], 2)
        extras = [Expr(extra, emit).broadcast(query.shape[:-1]) for extra in op.extras]
        (_, heads, width), depth = new.shape, int(query.shape[-1])
        capacity, heads, width = places_in(shape_of(op.keys), True), int(heads), int(width)
        most = max(self.elements // (capacity * width), 1) if self.elements else heads
        step, results = ceil_div(heads, ceil_div(heads, most)), list[Expr]()
        seen, own = self._seen_and_own(op, places, capacity)
        for part in (range(first, min(first + step, heads)) for first in range(0, heads, step)):
            name = "+".join(variable.variable_name for variable in cache.variables)
            name += f"[{part.start}:{part.stop}]" if step < heads else ""
            variable = state_variable(name, dtype, (capacity, len(part), width))
            variable.remote = UnitAttr()
            Rewriter.insert_op(variable, InsertPoint.before(cache.variables[0]))

            old = Expr(emit.builder.insert(LoadOp(variable, index=seen)).result, emit)
            both = old.scatter([places], 0, new.slice({1: part}))
            halves = (both.slice({2: x}).value for x in (range(depth), range(depth, width)))
            rows, *others = (x.slice({1: part}).value for x in (query, *extras))
            shape = (*shape_of(rows)[:-1], width - depth)
            operands = [rows, *halves, op.places, op.positions, *others]
            results.append(query.wrap(with_operands(op, operands, shape)))
            emit.builder.insert(StoreOp(both.value, variable, index=own))
        pass_name_on(op, whole := concat(results, 1).value)
        reads = [half.owner for half in (op.keys, op.values) if isinstance(half.owner, Operation)]
        replace_value(op, whole, rewriter)
        for old in (*reads, *cache.appends):
            rewriter.erase(old)

    def _seen_and_own(
        self, op: graph.CachedAttentionOp, places: Expr, capacity: int
    ) -> tuple[SSAValue, SSAValue]:
        """The spans of the earlier places that each token sees, and of its own."""
        if (seen := (op.places, op.positions, op.window)) not in self._spans:
            back = places.wrap(op.positions)
            if op.window is not None:
                back = back.apply(graph.MinOp, min(op.window.value.data, capacity) - 1)
            self._spans[seen] = stack([places - back, places], 1).value
        if op.places not in self._spans:
            self._spans[op.places] = stack([places, places + 1], 1).value
        return self._spans[seen], self._spans[op.places]


def send_to_disk(module: ModuleOp, caches: Sequence[LayerCache], elements: int) -> None:
    """Replaces the caches by remote variables of so many `elements` at most, or of any if 0."""
    if caches:
        apply_once(module, AttendOnDisk({cache.attention: cache for cache in caches}, elements))
    for variable in (variable for cache in caches for variable in cache.variables):
        Rewriter.erase_op(variable)
