"""Which values share storage, and what each op reads and writes, on graph and tile IR alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import MemoryEffectKind, Resource

from ...dialects import tile
from ...dialects.interfaces import HasEffects, ViewLike
from ...dialects.module import symbols_of
from ...dialects.strided import Layout
from .calls import callees_first

Root = SSAValue | str | Resource
"""A piece of storage: the value that owns it, a variable's symbol, or a stream."""


@dataclass(frozen=True)
class Place:
    """Some elements of one piece of storage."""

    root: Root
    layout: Layout | None = None
    """None where strides cannot say which elements, so that any may be meant."""

    moves: tuple[tuple[SSAValue, int], ...] = ()
    """Loop indices that shift the layout, each with its step."""

    def overlaps(self, other: "Place") -> bool:
        if self.root != other.root:
            return False
        if self.layout is None or other.layout is None:
            return True
        if self.moves == other.moves:
            return self.layout.overlaps(other.layout)
        return tile.swept(self.layout, self.moves).overlaps(tile.swept(other.layout, other.moves))


@dataclass(frozen=True)
class Access:
    place: Place
    writes: bool


class AliasAnalysis:
    """Answers for one state of a module. A rewrite of views, calls or effects outdates it."""

    def __init__(self, module: ModuleOp):
        self.symbols = symbols_of(module)
        self._places: dict[SSAValue, Place] = {}
        self._summaries: dict[str, list[Access]] = {}
        self.functions = callees_first(self.symbols)
        for function in self.functions:
            self._summaries[function.sym_name.data] = self._summarize(function.body.block)

    def place(self, value: SSAValue) -> Place:
        """Where a tensor or memref lies, through any chain of views."""
        chain: list[ViewLike] = []
        while value not in self._places and isinstance(value.owner, ViewLike):
            chain.append(value.owner)
            value = value.owner.operands[0]
        place = self._places.get(value) or Place(_root_of(value), tile.layout_of(value))
        self._places[value] = place
        for view in reversed(chain):
            moves = tuple(view.moves) if isinstance(view, tile.ViewOp) else ()
            layout = place.layout and view.view(place.layout)
            place = self._places[view.results[0]] = Place(place.root, layout, place.moves + moves)
        return place

    def accesses(self, op: Operation) -> Iterator[Access]:
        """What an op reads and writes, with its regions and callees.

        A tensor is a value, so to use one is no access: at graph level only variables and
        streams appear.
        """
        for inner in op.walk():
            yield from self.own_accesses(inner)

    def own_accesses(self, op: Operation) -> Iterator[Access]:
        """What an op reads and writes, with its callees but without its regions."""
        if isinstance(op, func.CallOp | tile.CallOp):
            yield from self._call_accesses(op)
        elif isinstance(op, tile.IfOp):
            yield Access(self.place(op.condition), writes=False)
        elif isinstance(op, HasEffects):
            for effect in op.effects():
                if effect.kind in (MemoryEffectKind.READ, MemoryEffectKind.WRITE):
                    place = self._place_of_target(effect.value or effect.resource)
                    yield Access(place, effect.kind == MemoryEffectKind.WRITE)

    def _place_of_target(self, target: SSAValue | SymbolRefAttr | Resource) -> Place:
        if isinstance(target, SymbolRefAttr):
            return Place(target.root_reference.data)
        return Place(target) if isinstance(target, Resource) else self.place(target)

    def _call_accesses(self, call: func.CallOp | tile.CallOp) -> Iterator[Access]:
        name = call.callee.root_reference.data
        parameters = self.symbols[name].regions[0].block.args
        arguments: dict[Root, SSAValue] = dict(zip(parameters, call.arguments, strict=True))
        for access in self._summaries[name]:
            argument = arguments.get(access.place.root)
            yield access if argument is None else replace(access, place=self.place(argument))

    def _summarize(self, body: Block) -> list[Access]:
        """The accesses that a caller can see, each to a whole root."""
        visible = {
            Access(Place(access.place.root), access.writes): None
            for op in body.ops
            for access in self.accesses(op)
            if not isinstance(root := access.place.root, SSAValue) or root.owner is body
        }
        return list(visible)


def _root_of(value: SSAValue) -> Root:
    if isinstance(value.owner, tile.StateOp):
        return value.owner.symbol
    return value.owner.resource if isinstance(value.owner, tile.StreamOp) else value
