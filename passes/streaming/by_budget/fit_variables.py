"""Choosing the variables that stay in memory."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import graph
from ....dialects.graph import placement_of
from ....dialects.graph.marks import FITS_BF16
from ....dialects.names import annotations_of, from_words, tensor_name
from ....dialects.types import (
    bytes_of,
    dtype_of,
    most_elements_of,
    shape_of,
    size_of,
    static_shape_of,
    tensor_type,
)
from ....support.costs import disk_seconds
from ....support.dims import Span, is_static
from ....support.sizes import PAGE
from ...analysis.blocks import entry_block, inner_blocks, trip_count
from ...analysis.invariants import Invariants
from ...analysis.matching import is_lookup
from ...analysis.variables import SymbolWriteOp, appended_symbols, variables_of
from ...base import Pass
from ...utils.rewriting import apply_once
from ...utils.symbols import erase_unused_variables
from ...weights.narrow import narrowable_weights
from ..patterns import Annotations, VariableTransfer, make_remote, replace_value
from .caches import LayerCache, layer_caches, send_to_disk

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass
class ReadResidentPiece(RewritePattern):
    """slice(read @w, a:b) -> read @"w[a:b]", a variable of its own that stays in memory"""

    pieces: Mapping[Operation, VariableTransfer]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if piece := self.pieces.get(op):
            read = rewriter.insert(graph.ReadOp(piece.variable))
            piece.annotations.attach(read, op.results[0].name_hint)
            replace_value(op, read.result, rewriter)


@dataclass(frozen=True)
class FitVariablesPass(Pass):
    """Afterwards variables take about `bytes` of memory at most, and the others are `remote`.

    The choice is a greedy knapsack: the variables that save the most disk time for their size stay
    and, among equals, those that spread the loads evenly over the run. Variables of a page or less
    always stay, and so do the percent-encoded names in `keep`. One with a remote `location` never
    does. Of a frozen weight that is read in pieces, each piece that stays is a variable of its own.

    A remote variable is loaded where it was read and stored where it was assigned, a piece at a
    time if that is all that is used. A gather from it reads only the entries that it needs.

    A layer of a decoder's cache stays or goes as one. On disk it lies by places, in pieces of whole
    heads with at most `cache_piece` elements, if that is given. A run loads the places that its
    tokens see, and stores only their own.
    """

    name = "graph-fit-variables"

    bytes: int = 0
    keep: str = ""
    cache_piece: int = 0

    def rewrite(self, module: ModuleOp) -> None:
        room, kept = self.bytes, set(from_words(self.keep))

        def must_stay(candidate: ResidencyCandidate) -> bool:
            is_small = bytes_of(candidate.variable.type) <= PAGE and not candidate.is_stated_remote
            held = candidate.cache.variables if candidate.cache else [candidate.variable]
            return is_small or any(variable.variable_name in kept for variable in held)

        whole, leaving = set[graph.VariableOp](), list[ResidencyCandidate]()
        pieces: dict[Operation, VariableTransfer] = {}
        for candidate in sorted(residency_candidates(module), key=must_stay, reverse=True):
            if (candidate.size > room or candidate.is_stated_remote) and not must_stay(candidate):
                leaving.append(candidate)
                continue
            room -= candidate.size
            if candidate.part is None:
                whole.add(candidate.variable)
            else:
                piece = _declare_piece(candidate.variable, candidate.part)
                pieces |= {use.op: _transfer(use, piece) for use in candidate.uses}
        if pieces:
            apply_once(module, ReadResidentPiece(pieces))
        send_to_disk(module, [c.cache for c in leaving if c.cache], self.cache_piece)
        leaving = [c for c in leaving if c.variable not in whole and not c.cache]
        transfers = {use.op: _transfer(use, c.variable) for c in leaving for use in c.uses}
        make_remote(module, (candidate.variable for candidate in leaving), transfers.values())
        for read in [op for op in module.walk() if isinstance(op, graph.ReadOp)]:
            if not read.result.uses:
                Rewriter.erase_op(read)
        erase_unused_variables(module)


@dataclass
class VariableUse:
    """A use of a variable that would be one transfer, made so many `times` in a run."""

    op: Operation
    part: range | None
    times: int


@dataclass
class ResidencyCandidate:
    """A variable, or a piece of a frozen one, that either stays in memory or lies on disk."""

    variable: graph.VariableOp
    part: range | None
    uses: list[VariableUse] = field(default_factory=list[VariableUse])
    size: int = 0
    """The bytes that it takes in memory, or those of what hoisting would keep in its place."""

    cache: LayerCache | None = None
    """The layer's cache that it stands for, whose keys are the variable."""

    @property
    def is_stated_remote(self) -> bool:
        location = graph.location_of(self.variable)
        return location is not None and location.remote

    @property
    def seconds(self) -> float:
        """The disk time that a run would spend on the candidate if it were remote."""
        if self.cache:
            # Positions are data, so the cache counts as half full.
            return disk_seconds(self.size / 2, 0, 2)
        read = written = count = 0
        for use in self.uses:
            op, times = use.op, use.times
            if isinstance(op, SymbolWriteOp):
                written += times * bytes_of(op.operands[0])
            else:
                read += times * bytes_of(op.results[0])
            is_gather = isinstance(op, graph.GatherOp)
            count += times * (most_elements_of(op.indices[0]) if is_gather else 1)
        return disk_seconds(read, written, count)


def residency_candidates(module: ModuleOp) -> list[ResidencyCandidate]:
    """The variables and pieces that could go to disk, those most worth keeping first."""
    if (block := entry_block(module)) is None:
        return []
    variables, invariants = variables_of(module), Invariants(module)
    narrowable = narrowable_weights(module)
    others = (f for f in module.ops if f is not block.parent_op())
    elsewhere = {
        op.symbol for f in others for op in f.walk() if isinstance(op, graph.VariableAccessOp)
    }
    staying = elsewhere | appended_symbols(module)
    candidates: dict[tuple[str, range | None], ResidencyCandidate] = {}
    for symbol, use in _uses(block, 1, defaultdict(int)):
        variable = variables[symbol]
        if symbol in staying or isinstance(variable.source, graph.ComputedAttr):
            continue
        part = use.part if _lies_in_file(variable) else None
        candidate = candidates.setdefault((symbol, part), ResidencyCandidate(variable, part))
        candidate.uses.append(use)
        own = bytes_of(use.op.results[0] if part else variable.type)
        size = max([own, *(_hoisted_bytes(x, invariants) for x in use.op.results)])
        is_halved = variable in narrowable and _is_kept_as_bf16(variable, use.op)
        candidate.size = max(candidate.size, own // 2 if is_halved else size)
    for cache in layer_caches(block, variables):
        keys, _ = cache.variables
        if elsewhere.isdisjoint(variable.sym_name.data for variable in cache.variables):
            size = sum(bytes_of(variable.type) for variable in cache.variables)
            candidates[keys.sym_name.data, None] = ResidencyCandidate(keys, None, [], size, cache)

    def rank(item: tuple[int, ResidencyCandidate]) -> tuple[float, float]:
        number, candidate = item
        # Gains that agree to three digits are ties, which the golden ratio spreads over the run.
        gain = float(f"{candidate.seconds / max(candidate.size, 1):.2e}")
        return -gain, number * _GOLDEN_RATIO % 1

    return [candidate for _, candidate in sorted(enumerate(candidates.values()), key=rank)]


def _lies_in_file(variable: graph.VariableOp) -> bool:
    source = variable.source
    is_fixed = bool(variable.frozen) and not variable.shard
    return is_fixed and isinstance(source, graph.FileAttr) and source.data.is_raw


def _is_kept_as_bf16(variable: graph.VariableOp, use: Operation) -> bool:
    """Whether a narrowable weight takes half its bytes, as it is exact or else rounded anyway.

    A table that is looked up counts in full, since it is narrowed in one piece.
    """
    if isinstance(use, graph.GatherOp):
        return False
    users = (each.operation for each in use.results[0].uses)
    return FITS_BF16 in variable.attributes or all(isinstance(op, graph.CastOp) for op in users)


def _hoisted_bytes(value: SSAValue, invariants: Invariants) -> int:
    """The size of what hoisting would keep, such as the floats of a quantized weight."""
    while (op := value.get_user_of_unique_use()) and op.results and op.results[0] in invariants:
        value = op.results[0]
    return bytes_of(value) if invariants.is_worth_materializing(value) else 0


def _uses(block: Block, times: int, writes: dict[str, int]) -> Iterator[tuple[str, VariableUse]]:
    """The uses of variables in a block that runs so many `times`, each with the variable's symbol.

    `writes` counts each variable's assignments so far.
    """
    current: dict[SSAValue, int] = {}
    for op in block.ops:
        if isinstance(op, graph.ReadOp):
            current[op.result] = writes[op.symbol]
            users = dict.fromkeys(use.operation for use in op.result.uses)
            if not all(_part_taken(user) or _looks_up(user, op) for user in users):
                del current[op.result]
                yield op.symbol, VariableUse(op, None, times)
        elif isinstance(op, graph.AssignOp | graph.AssignPartOp):
            writes[op.symbol] += 1
            yield op.symbol, VariableUse(op, None, times)
        elif op.operands and op.operands[0] in current:
            read = op.operands[0].owner
            assert isinstance(read, graph.ReadOp)
            # A lookup after an assignment would see the new value, so the whole is loaded.
            is_late = isinstance(op, graph.GatherOp) and current[read.result] != writes[read.symbol]
            yield read.symbol, VariableUse(read if is_late else op, _part_taken(op), times)
        for inner in inner_blocks(op):
            yield from _uses(inner, times * (trip_count(op) or 1), writes)


def _looks_up(op: Operation, read: graph.ReadOp) -> bool:
    """Whether the op could be an `exchange.lookup` in the variable that is read."""
    return is_lookup(op) and op.parent is read.parent and read.result not in op.operands[1:]


def _part_taken(op: Operation) -> range | None:
    """The range of the first axis that a slice takes, if it takes all of the others."""
    if not isinstance(op, graph.SliceOp) or not size_of(op.result) or not op.spans:
        return None
    (first, *others), read = op.spans, op.input.owner
    is_near = isinstance(read, Operation) and read.parent is op.parent
    is_whole = others == [Span(0, size) for size in shape_of(op.input)[1:]]
    is_run = first.step == 1 and is_static((first.start, first.size))
    return first.positions if is_near and is_whole and is_run else None


def _transfer(use: VariableUse, variable: graph.VariableOp) -> VariableTransfer:
    op, at = use.op, replace(placement_of(use.op), slot=None)
    annotations = Annotations(op.location, at, annotations_of(op), tensor_name(op))
    return VariableTransfer(op, variable, annotations, use.part)


def _declare_piece(whole: graph.VariableOp, part: range) -> graph.VariableOp:
    """A new variable for a part of a frozen one, with the same bytes of the file as its source."""
    source = whole.source
    assert isinstance(source, graph.FileAttr)
    (_, *entry), dtype = static_shape_of(whole.type), dtype_of(whole.type)
    offset = source.data.offset + part.start * prod(entry) * dtype.itemsize
    piece = graph.VariableOp(
        f"{whole.variable_name}[{part.start}:{part.stop}]",
        tensor_type((len(part), *entry), dtype),
        graph.FileAttr(replace(source.data, offset=offset)),
        frozen=True,
    )
    if FITS_BF16 in whole.attributes:
        piece.attributes[FITS_BF16] = whole.attributes[FITS_BF16]
    Rewriter.insert_op(piece, InsertPoint.before(whole))
    return piece
