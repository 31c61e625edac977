"""The preconditions of passes, each with its test and the message for IR that does not meet it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from types import UnionType
from typing import TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..dialects import exchange, graph
from ..dialects.exchange.transfers import LookupOp, RowAccessOp
from ..dialects.graph import location_of, marks, placement_of
from ..dialects.interfaces import Modifier, overwritten_by
from ..dialects.module import entry_of, passes_done, source_of
from ..dialects.types import shape_of
from ..support.conventions.decoding import PLACES, TOKENS, WANTED
from ..support.conventions.training import LOSS
from ..support.dims import Dim, Size, symbol, symbols_in
from .analysis.batch.membership import batched_inputs
from .analysis.blocks import outputs_of, outside_bodies, returned_loss
from .analysis.levels import is_tile_ir
from .analysis.variables import variables_of, written_symbols

_Op = TypeVar("_Op", bound=Operation)


class ModuleFacts:
    """The facts that needs ask of a module, from one walk at most. A rewrite outdates it."""

    def __init__(self, module: ModuleOp):
        self.module, self.entry = module, entry_of(module)
        self.is_tile_ir, self.recorded = is_tile_ir(module), passes_done(module)
        self.variables = list(variables_of(module).values())

    @cached_property
    def _by_kind(self) -> dict[type[Operation], list[Operation]]:
        kinds: dict[type[Operation], list[Operation]] = {}
        for op in outside_bodies(self.module):
            kinds.setdefault(type(op), []).append(op)
        return kinds

    def all(self, kind: type[_Op]) -> list[_Op]:
        kinds = (ops for each, ops in self._by_kind.items() if issubclass(each, kind))
        return [op for ops in kinds for op in ops if isinstance(op, kind)]

    def first(self, kind: type[Operation] | UnionType) -> Operation | None:
        return next((ops[0] for each, ops in self._by_kind.items() if issubclass(each, kind)), None)

    def marked(self, mark: str) -> Operation | None:
        """An op that has this attribute."""
        every = (op for ops in self._by_kind.values() for op in ops)
        return next((op for op in every if mark in op.attributes), None)

    @cached_property
    def placements(self) -> dict[Operation, graph.Placement]:
        """The placements that the entry function's ops state."""
        ops = self.entry.body.ops if self.entry else ()
        return {op: placement_of(op) for op in ops if graph.PLACEMENT in op.attributes}

    def placed(self, part: str) -> Operation | None:
        """An op of the entry function whose placement states this part."""
        placed = self.placements.items()
        return next((op for op, at in placed if getattr(at, part) is not None), None)

    def unless(self, holds: object) -> Operation | None:
        """The op to blame for a lack: the entry function, or else the module."""
        return None if holds else self.entry or self.module


class Lack(Enum):
    """What it means that a need is not met."""

    TOO_EARLY = auto()
    """Another pass must come first."""

    TOO_LATE = auto()
    """The IR is past the point for the pass."""

    DONE = auto()
    """The pass has run already. Skipping it is no error, but its options go unused."""

    LESS_TO_DO = auto()
    """The pass runs all the same, but finds less work than it could."""


@dataclass(frozen=True)
class Need:
    """A precondition of a pass."""

    text: str
    """What is needed, for the reference."""

    complaint: str
    """What is wrong if the need is not met, and the remedy."""

    offender: Callable[[ModuleFacts], Operation | None]
    """The op that shows that the need is not met, or None if it is."""

    lack: Lack = Lack.TOO_EARLY


def before(later: str, sign: str, offender: Callable[[ModuleFacts], Operation | None]) -> Need:
    """The need to run before the pass `later`, which leaves `sign` in the IR."""
    complaint = f"the IR has {sign}; run it before {later}"
    return Need(f"to come before `{later}`", complaint, offender, Lack.TOO_LATE)


def once(sign: str, offender: Callable[[ModuleFacts], Operation | None]) -> Need:
    """The need of a pass to run only once. It leaves `sign` in the IR."""
    return Need(f"no {sign} yet", f"the IR has {sign} already", offender, Lack.DONE)


def _in_place_op(ir: ModuleFacts) -> Operation | None:
    writers = (op for op in ir.all(Modifier) if overwritten_by(op) is not None)
    return next(writers, None) or ir.first(graph.BorrowOp)


def _has_loss(ir: ModuleFacts) -> bool:
    block = ir.entry and ir.entry.body.block
    return block is not None and (LOSS in outputs_of(block) or returned_loss(block) is not None)


def _gradient(ir: ModuleFacts) -> Operation | None:
    return ir.first(graph.GradientOp) or ir.marked(marks.BACKWARD) or ir.marked(marks.UPDATE)


def _partial_access(ir: ModuleFacts) -> Operation | None:
    symbols = {op.sym_name.data for op in ir.variables}
    moves = (op for op in ir.all(RowAccessOp) if op.part is not None and op.symbol in symbols)
    return ir.first(graph.AssignPartOp | LookupOp) or next(moves, None)


def _partial_update(ir: ModuleFacts) -> Operation | None:
    """An assignment to a part of a variable that is to be streamed."""
    located = {op.sym_name.data for op in ir.variables if (at := location_of(op)) and at.remote}
    return next((op for op in ir.all(graph.AssignPartOp) if op.symbol in located), None)


def _unfrozen_variable(ir: ModuleFacts) -> Operation | None:
    if "graph-freeze" in ir.recorded or any(op.frozen for op in ir.variables):
        return None
    plain = [op for op in ir.variables if not (op.trainable or op.mutable)]
    written = written_symbols(ir.module) if plain else ()
    return next((op for op in plain if op.sym_name.data not in written), None)


def past_of(loads: Iterable[exchange.HostLoadOp]) -> Size:
    """The one symbol in the shapes of a decoder's inputs, or 0 if there is not just one."""
    symbols = symbols_in(size for op in loads for size in shape_of(op.result))
    return symbol(symbols[0].name, symbols[0].low, symbols[0].high) if len(symbols) == 1 else 0


def _inputs(ir: ModuleFacts) -> set[str]:
    return {op.stream_name for op in ir.all(exchange.HostLoadOp)}


_BLURRING = (
    *("graph-simplify", "graph-recognize", "graph-serialize-batch", "graph-serialize-step"),
    *("graph-stream-activations", "graph-split-tensors", "graph-fuse-elementwise"),
    *("graph-fit-scratch", "graph-legalize"),
)
"""The passes after which a mean over the batch may not be told from a sum, or found at all."""

A_SOURCE = Need(
    "an ONNX file that is not imported yet",
    "the input is IR; give the ONNX file instead",
    lambda ir: None if source_of(ir.module) else ir.module,
    Lack.DONE,
)
GRAPH_IR = Need(
    "graph IR",
    "the IR is tile IR; run it before lower-to-tile",
    lambda ir: ir.unless(not ir.is_tile_ir),
    Lack.TOO_LATE,
)
TILE_IR = Need(
    "tile IR",
    "the IR still works on tensors; run lower-to-tile first",
    lambda ir: None if ir.is_tile_ir else ir.first(graph.TensorOp | exchange.HostStreamOp),
)
PURE = Need("no in-place op", "the IR works in place; run graph-functionalize first", _in_place_op)
ENTRY = Need(
    "an entry function",
    "the IR has no entry function; name one @main, or make the others private",
    lambda ir: ir.unless(ir.entry),
)
NO_CALL_MARKS = Need(
    "no call marks",
    "the IR has the call marks of graph-legalize; run graph-functionalize first",
    lambda ir: ir.first(graph.CallMarkOp),
)
VALUES = (GRAPH_IR, PURE, NO_CALL_MARKS)
"""The needs of a pass that takes tensors for values."""

PROGRAM = (*VALUES, ENTRY)
"""The needs of such a pass that works on the entry function."""

A_LOSS = Need(
    f"an output `{LOSS}`, or one returned scalar",
    f"the IR has no output named {LOSS}; run graph-select-loss first",
    lambda ir: ir.unless(_has_loss(ir)),
)
TRAINABLES = Need(
    "a `trainable` variable",
    "no variable is trainable; run graph-choose-trainables first",
    lambda ir: ir.unless(any(op.trainable for op in ir.variables)),
)
GRADIENTS = Need(
    "gradients",
    "the IR has no gradients; run graph-differentiate first",
    lambda ir: ir.unless(_gradient(ir)),
)
UPDATES = Need(
    "an update in place of each gradient",
    "the IR has gradients without updates; run graph-add-optimizer first",
    lambda ir: ir.first(graph.GradientOp),
)
PHASES = Need(
    "phases",
    "no op has a phase; run graph-assign-phases first",
    lambda ir: ir.unless(ir.placed("phase")),
)
BATCH = Need(
    "an input with a batch axis",
    "no input has an axis to cut into micro-batches",
    lambda ir: ir.unless(ir.entry and batched_inputs(ir.entry.body.block)),
)
MICRO_BATCHES = Need(
    "unrolled micro-batches",
    "no op is in an unrolled micro-batch; run graph-serialize-batch first",
    lambda ir: ir.unless(ir.placed("micro_batch")),
)
A_PAST = Need(
    "inputs whose only open size is the length of a decoder's past",
    "the inputs must have one open size; import a decoder at batch 1, length 1 and an open past",
    lambda ir: ir.unless(isinstance(past_of(ir.all(exchange.HostLoadOp)), Dim)),
)
A_STEP = Need(
    f"an input `{TOKENS}`",
    f"the IR has no input named {TOKENS}; run graph-bind-step first",
    lambda ir: ir.unless(TOKENS in _inputs(ir)),
)
ONE_TOKEN = Need(
    f"an input `{PLACES}`, and none named `{WANTED}`",
    "the IR is no step of one token on a cache; run it once, after graph-cache-in-place",
    lambda ir: ir.unless(_inputs(ir) & {PLACES, WANTED} == {PLACES}),
)
FROZEN_WEIGHTS = Need(
    "`frozen` weights",
    "no variable is frozen; run graph-freeze first",
    _unfrozen_variable,
    Lack.LESS_TO_DO,
)
FUSED_WORK = Need(
    "elementwise work in `graph.fused` ops",
    "elementwise work is not fused; run graph-fuse-elementwise first",
    lambda ir: None if ir.first(graph.FusedOp) else ir.first(graph.ElementwiseOp),
    Lack.LESS_TO_DO,
)

BEFORE_GRADIENTS = before("graph-differentiate", "gradients", _gradient)
BEFORE_UPDATES = before("graph-add-optimizer", "updates", lambda ir: ir.marked(marks.UPDATE))
BEFORE_REDUCTION = before("graph-reduce", "sums over replicas", lambda ir: ir.marked(marks.REDUCED))
BEFORE_SHARDING = before(
    "graph-shard", "shards", lambda ir: next((op for op in ir.variables if op.shard), None)
)
BEFORE_SPLITTING = before("graph-split-tensors", "accesses to parts of variables", _partial_access)
WHOLE_UPDATES = before("graph-split-tensors", "a variable updated in pieces", _partial_update)
LOSS_AS_WRITTEN = Need(
    "the loss as it was written, not yet simplified, cut, spilled or fused",
    "the loss has been rewritten; run it before graph-simplify and all that follows",
    lambda ir: ir.unless({*ir.recorded}.isdisjoint(_BLURRING)),
    Lack.TOO_LATE,
)
RESIDENT_TRAINABLES = Need(
    "to come before a `trainable` variable is streamed",
    "a trainable variable is remote; run it before graph-stream-variables and graph-fit-variables",
    lambda ir: next((op for op in ir.variables if op.trainable and op.remote), None),
    Lack.TOO_LATE,
)

NOT_DIFFERENTIATED = once("gradients", _gradient)
NOT_RECOMPUTED = once("recomputed ops", lambda ir: ir.marked(marks.RECOMPUTED))
NOT_UPDATED = once("updates", lambda ir: ir.marked(marks.UPDATE))
NOT_SERIALIZED = once("micro-batches", lambda ir: ir.placed("micro_batch"))
