"""Deciding which tensors lie on disk."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Block, Operation
from xdsl.utils.hints import isa

from ....dialects import graph
from ....dialects.diagnostics import warn
from ....dialects.exchange import HostLoadOp
from ....dialects.exchange.collectives import AllReduceOp
from ....dialects.graph import LOCATION, LocationAttr, Tiles, location_of, place
from ....dialects.graph.marks import UPDATE
from ....dialects.names import tensor_name
from ....dialects.types import dtype_of, most_elements_of, static_shape_of
from ....support.conventions.location import Location, Locations
from ....support.conventions.training import weight_of
from ....support.dtypes import is_float
from ....support.errors import OptionError
from ...analysis.blocks import main_block, without_terminator
from ...analysis.dependences import is_source
from ...analysis.invariants import Invariants
from ...analysis.variables import appended_symbols, variables_of
from ...base import Pass
from ...needs import PROGRAM
from ..locations import LocationsPass, own_locations, own_words

_IN_MEMORY = Location()


@dataclass(frozen=True)
class AnnotateLocationsPass(Pass):
    """Afterwards the tensors in `own`, and remote float `weights`, have a `location`.

    A location is written as its fields, as in `remote+io=on-demand`, and `own` holds words
    `NAME@LOCATION`. The pass runs early, because rewrites lose names and turn small weights into
    constants, but keep the attribute.
    """

    name = "graph-annotate-locations"

    weights: str = ""
    own: str = ""

    @classmethod
    def of(cls, rules: Locations) -> Self:
        return cls(rules.weights.word, own_words(rules))

    def rewrite(self, module: ModuleOp) -> None:
        own, variables = own_locations(self.own), variables_of(module).values()
        rules = Locations(Location.parse(self.weights))
        for op in variables:
            location = rules.of_variable(op.variable_name, static_shape_of(op.type))
            if location.remote and is_float(dtype_of(op.type)):
                op.attributes.setdefault(LOCATION, LocationAttr(location))
        weights = {op.variable_name for op in variables}
        unknown = dict.fromkeys(name for name in own if weight_of(name) not in weights)
        for op in module.walk():
            if (name := _name_of(op)) is not None and name in own:
                op.attributes[LOCATION] = LocationAttr(own[name])
                unknown.pop(name, None)
        for name in unknown:
            raise OptionError(
                f"locations names {name!r}, but the model has no such tensor; "
                "`abele info` lists its weights"
            )


def _name_of(op: Operation) -> str | None:
    if isinstance(op, HostLoadOp):
        return op.stream_name
    return op.variable_name if isinstance(op, graph.VariableOp) else tensor_name(op)


@dataclass(frozen=True)
class LocatePass(LocationsPass):
    """Afterwards a `location` marks just the variables, and the ops whose results, lie on disk.

    A tensor's entry in `own` decides first, then a location that its op states, and then that of
    its class. Inputs, constants, scalars, a decoder's cache and work on frozen resident weights
    stay in memory. With `io-tiles`, the update of a variable whose `storage_tiles` are `io` is
    placed there.
    """

    name = "graph-locate"
    needs = PROGRAM

    def rewrite(self, module: ModuleOp) -> None:
        block = main_block(module)
        rules, caches = self.rules, appended_symbols(module)
        chosen: dict[str, Location] = {}
        for symbol, op in variables_of(module).items():
            if symbol in caches:
                if (stated := rules.own.get(op.variable_name) or location_of(op)) and stated.remote:
                    warn("a decoder's cache takes no location; set a budget to stream it", op)
            elif not (op.remote or isinstance(op.source, graph.ComputedAttr)):
                own = _rules_for(rules, op.variable_name, location_of(op))
                chosen[symbol] = own.of_variable(op.variable_name, static_shape_of(op.type))
            self._mark(op, chosen.get(symbol, _IN_MEMORY))
        for op, location in _activation_locations(block, rules, Invariants(module)):
            self._mark(op, location)
        if self.io_tiles:
            _place_updates(block, chosen)

    def _mark(self, op: Operation, location: Location) -> None:
        op.attributes.pop(LOCATION, None)
        if location.remote:
            tiles = location.load_tiles if self.io_tiles else "compute"
            op.attributes[LOCATION] = LocationAttr(
                Location(True, location.io, tiles, gap=location.gap)
            )


def _rules_for(rules: Locations, name: str, stated: Location | None) -> Locations:
    """The rules for one tensor, whose op may state a location."""
    return rules if stated is None or name in rules.own else replace(rules, own={name: stated})


def _activation_locations(
    block: Block, rules: Locations, invariants: Invariants
) -> Iterator[tuple[Operation, Location]]:
    of_variables: set[object] = set()
    for op in without_terminator(block):
        name, stated = tensor_name(op) or "", location_of(op)
        is_view = isinstance(op, graph.ViewOp)
        if isinstance(op, graph.ReadOp) or (is_view and op.operands[0] in of_variables):
            of_variables.update(op.results)
        tensors = [x for x in op.results if isa(x.type, TensorType) and x not in of_variables]
        # A slice is smaller than its input. Other views are made again from what is loaded.
        is_alias = is_view and not isinstance(op, graph.SliceOp)
        if is_source(op) or all(x in invariants for x in tensors):
            yield op, _IN_MEMORY
        elif stated or name in rules.own or not is_alias:
            elements = max(map(most_elements_of, tensors))
            yield op, _rules_for(rules, name, stated).of_activation(name, elements)


def _place_updates(block: Block, chosen: Mapping[str, Location]) -> None:
    """Puts on the IO tiles the optimizer's tensor ops that lead to a variable stored there."""
    wanted: set[object] = set()
    for op in reversed(without_terminator(block)):
        is_stored_there = (
            isinstance(op, graph.AssignOp)
            and chosen.get(op.symbol, _IN_MEMORY).storage_tiles == "io"
        )
        is_update = UPDATE in op.attributes or isinstance(op, AllReduceOp)
        if is_update and (is_stored_there or op in wanted):
            place(op, tiles=Tiles.IO)
            tensors = (x for x in op.operands if isa(x.type, TensorType))
            wanted.update(x.owner for x in tensors if most_elements_of(x) > 1)
