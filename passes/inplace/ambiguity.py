"""Refusing programs whose results depend on an order that nobody stated."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, TensorType
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.traits import IsTerminator, Resource

from ...dialects import exchange, graph
from ...dialects.exchange import transfers
from ...dialects.graph.ops.storage import IN_SEQUENCE, is_pure, order_of
from ...dialects.interfaces import overwritten_by
from ...dialects.names import from_ir, label_of, tensor_name
from ...dialects.ranges import CHECKS
from ...support.errors import AmbiguityError, ModelError
from ..analysis import Access, AliasAnalysis, Place
from ..analysis.blocks import ScfLoopOp, ScfOp, blocks_of
from ..analysis.memory.places import PlaceIndex, Root
from ..base import Pass
from ..needs import GRAPH_IR

OpSet = int
"""A bit set of the ops of one block, by position."""

ParameterPlaces = Mapping[Root, Place]
"""Where the parameters of a function lie in one call of it."""


@dataclass(frozen=True)
class CheckAmbiguityPass(Pass):
    """Afterwards the results are the same in every order that the program allows.

    An op that writes a tensor must be ordered against each other op that reads or writes one of
    its elements: through the results that they use, or by their `order` attributes. Block order
    counts only in a function marked `in_sequence`. Values play no part, so two `relu` ops in place
    on one tensor are refused too. A module without in-place ops always passes.
    """

    name = "graph-check-ambiguity"
    needs = (GRAPH_IR,)

    def rewrite(self, module: ModuleOp) -> None:
        if not is_pure(module):
            aliases = AliasAnalysis(module)
            for function in aliases.functions:
                _check_function(function.body.block, aliases, {})


def _check_function(body: Block, aliases: AliasAnalysis, parameters: ParameterPlaces) -> None:
    """Checks the blocks of a function whose order is not stated, and its calls."""
    function = body.parent_op()
    assert function is not None
    if IN_SEQUENCE not in function.attributes:
        _check_block(body, aliases, parameters)
    for op in function.walk():
        if isinstance(op, func.CallOp):
            _check_call(op, aliases, parameters)
        elif isinstance(op, ScfOp) and IN_SEQUENCE not in function.attributes:
            for block in blocks_of(op):
                _check_block(block, aliases, parameters)


def _check_call(call: func.CallOp, aliases: AliasAnalysis, parameters: ParameterPlaces) -> None:
    """Checks a callee again if this call's arguments overlap, which its first check rules out."""
    body = aliases.body_of(call)
    written = {access.place.root for access in aliases.summary_of(body) if access.writes}
    places: ParameterPlaces = {
        parameter: _in_caller(aliases.place(argument), parameters)
        for parameter, argument in zip(body.args, call.arguments, strict=True)
        if written and isinstance(argument.type, TensorType)
    }
    if any(
        (first in written or second in written) and places[first].overlaps(places[second])
        for first, second in combinations(places, 2)
    ):
        _check_function(body, aliases, places)


def _in_caller(place: Place, parameters: ParameterPlaces) -> Place:
    """The place in the caller's storage, if it lies in a parameter."""
    return place.within(parameters[place.root]) if place.root in parameters else place


def _check_block(block: Block, aliases: AliasAnalysis, parameters: ParameterPlaces) -> None:
    """Raises if two ops that are not ordered access one element, and one of them writes it."""
    ops = [op for op in block.ops if not op.has_trait(IsTerminator)]
    footprints = [
        [
            replace(access, place=_in_caller(access.place, parameters))
            for access in dict.fromkeys(aliases.accesses_and_uses(op))
            if not isinstance(op, exchange.HostLoadOp) and access.place.root is not CHECKS
        ]
        for op in ops
    ]
    by_root: dict[Root, list[Access]] = defaultdict(list)
    for access in (access for footprint in footprints for access in footprint):
        by_root[access.place.root].append(access)
    symbols = (root for root in by_root if isinstance(root, str))
    remote = {x for x in symbols if isinstance(aliases.symbols.get(x), transfers.BufferOp)}
    buffers = [[a.place.root for a in each if a.place.root in remote] for each in footprints]
    histories = {
        root: _History(accesses)
        for root, accesses in by_root.items()
        if any(access.writes for access in accesses)
    }
    for position, before in enumerate(_predecessors(ops, buffers)):
        accesses = [access for access in footprints[position] if access.place.root in histories]
        for access in accesses:
            if conflict := histories[access.place.root].conflict(access, before):
                other, other_access = conflict
                raise _error((ops[other], other_access), (ops[position], access), aliases)
        for access in accesses:
            histories[access.place.root].add(access, position)


def _predecessors(ops: list[Operation], buffers: list[list[Root]]) -> Iterator[OpSet]:
    """For each op, the ops that must come before it: the transitive closure of its dependences.

    Those are its operands, its stated `order`, and the earlier uses of its remote buffers.
    """
    closures: dict[object, OpSet] = {}
    scopes: dict[int, tuple[int, OpSet, OpSet]] = {}
    for position, op in enumerate(ops):
        before = 0
        for operand in (operand for inner in op.walk() for operand in inner.operands):
            before |= closures.get(operand.owner, 0)
        for buffer in buffers[position]:
            before |= closures.get(buffer, 0)
        if order := order_of(op):
            step, earlier, so_far = scopes.get(order.scope, (order.step, 0, 0))
            if order.step < step:
                raise ModelError(
                    f"{label_of(op)}: step {order.step} stands after step {step} of its scope; "
                    "write the ops in their stated order"
                )
            earlier = so_far if order.step > step else earlier
            before |= earlier
            scopes[order.scope] = order.step, earlier, so_far | before | 1 << position
        closures.update(dict.fromkeys([op, *buffers[position]], before | 1 << position))
        yield before


class _History:
    """The ops that have so far read and written each place of one root."""

    def __init__(self, accesses: list[Access]):
        self._places = list(dict.fromkeys(access.place for access in accesses))
        self._numbers = {place: number for number, place in enumerate(self._places)}
        self._ops: dict[tuple[int | None, bool], OpSet] = defaultdict(int)
        """The ops by the place's number, or None for any place, and by whether they wrote."""

    @cached_property
    def _index(self) -> PlaceIndex:
        return PlaceIndex(self._places)

    def add(self, access: Access, position: int) -> None:
        for number in (None, self._numbers[access.place]):
            self._ops[number, access.writes] |= 1 << position

    def conflict(self, access: Access, before: OpSet) -> tuple[int, Access] | None:
        """The position and the access of a conflicting op that is not among those `before`."""
        unordered = ~before
        for writes in (True, False) if access.writes else (True,):
            if not self._ops[None, writes] & unordered:
                continue
            for number in self._index.near(self._numbers[access.place]):
                ops, place = self._ops[number, writes] & unordered, self._places[number]
                if ops and place.overlaps(access.place):
                    return ops.bit_length() - 1, Access(place, writes)
        return None


def _error(
    first: tuple[Operation, Access], second: tuple[Operation, Access], aliases: AliasAnalysis
) -> AmbiguityError:
    (writer, written), (other, access) = (first, second) if first[1].writes else (second, first)
    writes = any(x.writes and x.place.overlaps(written.place) for x in aliases.accesses(other))
    also = "also writes" if access.writes or writes else "reads"
    return AmbiguityError(
        f"Inplacing ambiguity detected. {_op_text(writer)} writes "
        f"{_storage_text(written.place.root)}, which {_op_text(other)} {also}, and nothing says "
        "which comes first. State an order by building both under one `in_sequence()`, use the "
        "out-of-place op, or turn the check off with `check_ambiguity=False`, which keeps the "
        "order in which they were written."
    )


def _op_text(op: Operation) -> str:
    """The op as the builder spells it, and where it comes from."""
    if isinstance(op, exchange.HostStreamOp):
        text = op.resource.name()
    elif isinstance(op, func.CallOp):
        text = f"the call of {op.callee}"
    elif isinstance(op, ScfLoopOp):
        text = "the loop"
    else:
        text = op.name.removeprefix("graph.") + ("" if overwritten_by(op) is None else "_")
    return text if label_of(op) == op.name else f"{text} ({label_of(op)})"


def _storage_text(root: Root) -> str:
    if isinstance(root, Resource):
        return root.name()
    if not isinstance(root, SSAValue):
        return f"variable {from_ir(StringAttr(root))!r}"
    if isinstance(root, BlockArgument):
        name = repr(root.name_hint) if root.name_hint else root.index
        parent = root.block.parent_op()
        owner = f"@{parent.sym_name.data}" if isinstance(parent, func.FuncOp) else "the loop"
        return f"argument {name} of {owner}"
    op = root.owner
    assert isinstance(op, Operation)
    if isinstance(op, exchange.HostLoadOp):
        return op.resource.name()
    if isinstance(op, graph.ReadOp):
        return f"the value of {_storage_text(op.symbol)}"
    name = tensor_name(op) or root.name_hint
    return f"tensor {name!r}" if name else f"the result of {_op_text(op)}"
