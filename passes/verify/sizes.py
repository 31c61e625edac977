"""The rules for open sizes: types list them all, and a run can tell each symbol's value."""

from collections.abc import Iterator, Mapping

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    FunctionType,
    MemRefType,
    ModuleOp,
    StridedLayoutAttr,
    TensorType,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.hints import isa

from ...dialects import exchange, graph, tile
from ...dialects.dims import DimsAttr, open_ones
from ...dialects.module import entry_of, functions_of
from ...dialects.syntax import require
from ...dialects.types import open_sizes_of, shape_of
from ...support.dims import ShapeSolver, Size, Symbol, Undecided, symbols_in
from ..analysis.binds import binds_among
from ..analysis.blocks import blocks_of, outside_bodies
from ..analysis.calls import dependencies_first, symbols_used_by
from .diagnostics import blaming, refuse

_WITH_SIZES: set[type] = {DimsAttr, graph.WindowAttr, FunctionType, TensorType, MemRefType}

SymbolUses = Mapping[Operation, list[Symbol]]
"""The symbols in each op that has any, in the order of the ops."""


def check_open_types(module: ModuleOp) -> SymbolUses:
    """Checks that each `#graph.dims` fits its type, and that a name has one range."""
    uses: dict[Operation, list[Symbol]] = {}
    known: dict[int, list[Symbol]] = {}
    by_name: dict[str, Symbol] = {}
    for op in module.walk():
        arguments = [x for block in blocks_of(op) for x in block.arg_types]
        for attribute in (*op.result_types, *op.properties.values(), *arguments):
            if type(attribute) not in _WITH_SIZES:
                continue
            if id(attribute) not in known:
                with blaming(op):
                    known[id(attribute)] = symbols_in(_sizes_of(attribute))
                    for new in known[id(attribute)]:
                        old = by_name.setdefault(new.name, new)
                        rule = f"{new.name} has the range [{old.low}:{old.high}] elsewhere"
                        require(new is old, rule, f"[{new.low}:{new.high}]")
            if symbols := known[id(attribute)]:
                uses.setdefault(op, []).extend(symbols)
    return uses


def _sizes_of(attribute: Attribute) -> Iterator[Size]:
    """The sizes that an attribute holds. Those of a type must fill its `?`s."""
    if isinstance(attribute, DimsAttr):
        yield from attribute.data
    elif isinstance(attribute, graph.WindowAttr):
        yield from (end for window in attribute.data for end in window.ends)
    elif isinstance(attribute, FunctionType):
        yield from (n for type in (*attribute.inputs, *attribute.outputs) for n in _sizes_of(type))
    elif isa(attribute, TensorType | MemRefType) and (given := open_sizes_of(attribute)):
        count = attribute.get_shape().count(DYNAMIC_INDEX)
        if isinstance(attribute, MemRefType) and isinstance(attribute.layout, StridedLayoutAttr):
            count += list(attribute.layout.get_strides()).count(None)
        rule = f"each ? needs one size from the type's #graph.dims, and it has {count}"
        require(len(given) == count, rule, attribute)
        require(open_ones(given) == given, "a constant size takes the place of its ?", attribute)
        yield from given


def check_defined(module: ModuleOp, symbols: Mapping[str, Operation], uses: SymbolUses) -> None:
    """Checks that each symbol has a value wherever it is used."""
    if not uses:
        return
    binds = binds_among(outside_bodies(module)).values()
    defined = {*_defined_by_inputs(module), *symbols_in(bind.size for bind in binds)}
    for op, used in uses.items():
        if missing := [x.name for x in used if x not in defined]:
            remedy = "give one an axis that is that symbol, or linear in it"
            refuse(op, f"no input defines {missing[0]}; {remedy}")
    for variable in (op for op in module.ops if isinstance(op, graph.VariableLike)):
        for _, initializer in symbols_used_by(variable):
            needed = dependencies_first(symbols, [initializer])
            for used in (x for each in needed for op in each.walk() for x in uses.get(op, ())):
                refuse(variable, f"an initializer runs before sizes are known, got {used.name}")


def _defined_by_inputs(module: ModuleOp) -> set[Symbol]:
    """The symbols that a run solves from its inputs, which the entry's arguments are too."""
    entry = entry_of(module)
    inputs: list[SSAValue] = [
        x for f in ([entry] if entry else functions_of(module)) for x in f.args
    ]
    inputs += (
        op.result
        for op in outside_bodies(module)
        if isinstance(op, exchange.HostLoadOp | tile.InputOp)
    )
    shapes = [shape_of(x) for x in inputs if isa(x.type, TensorType | MemRefType)]
    axes = {size for shape in shapes for size in open_ones(shape)}
    while True:
        try:
            return set(ShapeSolver({"": list(axes)}).symbols)
        except Undecided as error:
            (unsolved,) = symbols_in([error.left])
            axes = {size for size in axes if unsolved not in symbols_in([size])}
