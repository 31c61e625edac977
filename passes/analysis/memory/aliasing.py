"""Alias analysis of graph and tile IR: the values that share storage, and the effects of ops."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr, TensorType
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue
from xdsl.traits import MemoryEffectKind, Resource

from ....dialects import graph, tile
from ....dialects.interfaces import HasEffects, ViewLike, overwritten_by
from ....dialects.module import entry_of, symbols_of
from ..blocks import outside_bodies
from ..calls import AnyCallOp, callee_name, callees_first
from .places import Place, Root


@dataclass(frozen=True)
class Access:
    """A read or a write of some elements."""

    place: Place
    writes: bool


class AliasAnalysis:
    """The alias and effect analysis of a module. A rewrite of views, calls or effects outdates it.

    Views, in-place ops and `func.call` pass storage on. Loops and branches pass on copies.
    """

    def __init__(self, module: ModuleOp):
        self.symbols, entry = symbols_of(module), entry_of(module)
        self._places: dict[SSAValue, Place] = {}
        self._effects: dict[Block, list[Access]] = {}
        self._summaries: dict[Block, list[Access]] = {}
        self.functions = callees_first(self.symbols)
        # Callees come first, so that deep calls need no deep recursion.
        for function in filter(lambda function: function is not entry, self.functions):
            self._effects_of(function.body.block)

    def body_of(self, call: AnyCallOp) -> Block:
        return self.symbols[callee_name(call)].regions[0].block

    def place(self, value: SSAValue) -> Place:
        """The elements that a tensor or memref names, through views, in-place ops and calls."""
        if (known := self._places.get(value)) is not None:
            return known
        chain: list[tuple[SSAValue, SSAValue | None]] = []
        link: SSAValue | None = value
        while link is not None and link not in self._places:
            chain.append((link, self._source_of(link)))
            link = chain[-1][1]
        for link, source in reversed(chain):
            self._places[link] = self._derive(
                link, None if source is None else self._places[source]
            )
        return self._places[value]

    def accesses(self, op: Operation) -> Iterator[Access]:
        """The reads and writes of an op, with its regions and callees.

        Using a tensor is not an effect, so on pure graph IR only variables and streams appear.
        """
        for inner in outside_bodies(op):
            yield from self.own_accesses(inner)

    def own_accesses(self, op: Operation) -> Iterator[Access]:
        """The reads and writes of an op, with its callees but without its regions."""
        if isinstance(op, AnyCallOp):
            yield from self._at_call(op, self._effects_of(self.body_of(op)))
        elif isinstance(op, tile.IfOp | tile.WhileOp):
            yield Access(self.place(op.condition), writes=False)
        elif isinstance(op, HasEffects):
            for effect in op.effects():
                if effect.kind in (MemoryEffectKind.READ, MemoryEffectKind.WRITE):
                    place = self._place_of_target(effect.value or effect.resource)
                    yield Access(place, effect.kind == MemoryEffectKind.WRITE)

    def accesses_and_uses(self, op: Operation) -> Iterator[Access]:
        """An op's `accesses`, and a read for each tensor that it uses, in order."""
        for inner in outside_bodies(op):
            if isinstance(inner, func.CallOp):
                yield from self._at_call(inner, self.summary_of(self.body_of(inner)))
            elif not isinstance(inner, ViewLike | func.ReturnOp | graph.BorrowOp):
                unread = inner.overwritten if isinstance(inner, graph.CopyOp) else None
                for position, operand in enumerate(inner.operands):
                    if position != unread and isinstance(operand.type, TensorType):
                        yield Access(self.place(operand), writes=False)
                yield from self.own_accesses(inner)

    def summary_of(self, body: Block) -> list[Access]:
        """A function's summary: the accesses and uses that its callers can see.

        An access to a parameter is in that parameter's coordinates.
        """
        if body not in self._summaries:
            self._summaries[body] = _summarize(body, self._needed_accesses(body))
        return self._summaries[body]

    def _effects_of(self, body: Block) -> list[Access]:
        if body not in self._effects:
            self._effects[body] = _summarize(
                body, (x for op in body.ops for x in self.accesses(op))
            )
        return self._effects[body]

    def _needed_accesses(self, body: Block) -> Iterator[Access]:
        """The accesses of a function, less the reads of what it has just written itself."""
        written: dict[Root, Place] = {}
        for op in body.ops:
            for access in self.accesses_and_uses(op):
                place, latest = access.place, written.get(access.place.root)
                if access.writes or latest is None or not latest.covers(place):
                    yield access
            if (operand := overwritten_by(op)) is not None:
                written[self.place(operand).root] = self.place(operand)

    def _source_of(self, value: SSAValue) -> SSAValue | None:
        """The operand whose storage a result shares."""
        op = value.owner
        if isinstance(op, ViewLike):
            return op.operands[0]
        if isinstance(op, func.CallOp) and isinstance(value, OpResult):
            return self._argument_for(op, self._returned(op)[value.index])
        return overwritten_by(op)

    def _derive(self, value: SSAValue, source: Place | None) -> Place:
        op = value.owner
        if isinstance(op, func.CallOp) and isinstance(value, OpResult):
            returned = self._returned(op)
            inner = returned[value.index]
            if source is not None:
                return inner.within(source)
            # Storage that the callee made is known by the first result that lies in it.
            first = [place.root for place in returned].index(inner.root)
            return replace(inner, root=op.results[first], version=None)
        if source is None:
            return Place(_root_of(value), tile.layout_of(value))
        return source.through(op) if isinstance(op, ViewLike) else replace(source, version=value)

    def _returned(self, call: func.CallOp) -> list[Place]:
        terminator = self.body_of(call).last_op
        assert terminator is not None
        return [*map(self.place, terminator.operands)]

    def _argument_for(self, call: AnyCallOp, place: Place) -> SSAValue | None:
        if isinstance(root := place.root, BlockArgument) and root.block is self.body_of(call):
            return call.arguments[root.index]
        return None

    def _place_of_target(self, target: SSAValue | SymbolRefAttr | Resource) -> Place:
        if isinstance(target, SymbolRefAttr):
            return Place(target.root_reference.data)
        return Place(target) if isinstance(target, Resource) else self.place(target)

    def _at_call(self, call: AnyCallOp, summary: Iterable[Access]) -> Iterator[Access]:
        """A callee's accesses, with those to its parameters moved to the call's arguments."""
        for access in summary:
            if (argument := self._argument_for(call, access.place)) is None:
                yield access
            else:
                yield replace(access, place=access.place.within(self.place(argument)))


def _summarize(body: Block, accesses: Iterable[Access]) -> list[Access]:
    """The accesses that a caller can see. Those of tile IR count for the whole of their root."""
    is_tile = not any(isinstance(type, TensorType) for type in body.arg_types)
    visible = {
        Access(Place(root), access.writes) if is_tile else access: None
        for access in accesses
        if not isinstance(root := access.place.root, SSAValue) or root.owner is body
    }
    return list(visible)


def _root_of(value: SSAValue) -> Root:
    if isinstance(value.owner, tile.StateOp | graph.BorrowOp):
        return value.owner.symbol
    return value.owner.resource if isinstance(value.owner, tile.StreamOp) else value
