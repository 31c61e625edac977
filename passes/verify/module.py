"""The verifier's driver, and the rules for functions, streams, replicas and initializers."""

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp, ShapedType, TensorType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.hints import isa

from ...dialects import exchange, graph, tile
from ...dialects.exchange.collectives import ReplicatedOp
from ...dialects.module import check_format, functions_of, symbols_of
from ...dialects.syntax import require
from ...dialects.types import check_size, dtype_of, shape_of
from ..analysis.blocks import blocks_of, outside_bodies
from ..analysis.calls import callee_name
from ..analysis.expansion import check_call_limits
from ..analysis.levels import is_tile_ir
from ..analysis.memory.aliasing import AliasAnalysis
from ..analysis.memory.liveness import liveness_through_calls
from ..analysis.memory.unwritten import unwritten_reads
from .attributes import check_attributes
from .binds import check_binds
from .conflicts import check_accesses, check_call, check_waits, check_writable
from .diagnostics import blaming, name_of, refuse
from .frames import check_frames
from .ops import verify_ops
from .sizes import check_defined, check_open_types
from .symbols import check_symbols


def check_module(module: ModuleOp) -> None:
    """Verifies every op, and then attributes, symbols, the order of definitions and memory.

    What holds for open sizes holds over all their ranges. An op's verifier may raise `Undecided`.
    """
    check_format(module)
    size_uses = check_open_types(module)
    for op in module.walk():
        if isinstance(op, scf.WhileOp):
            with blaming(op):
                _check_while(op)
    verify_ops(module, set())
    check_attributes(module)
    symbols = symbols_of(module)
    check_symbols(module, symbols)
    check_binds(module, symbols)
    _check_replicas(module)
    for function in functions_of(module):
        with blaming(function):
            _check_signature(function)
        _check_order(function.body.block, set())
    check_call_limits(symbols)
    check_defined(module, symbols, size_uses)
    _check_memory(module)


def _check_memory(module: ModuleOp) -> None:
    """Checks the rules that rest on alias analysis: what ops read and write, and in which order."""
    aliases = AliasAnalysis(module)
    livenesses = liveness_through_calls(aliases)
    streams: dict[str, Attribute] = {}
    for function in aliases.functions:
        has_waits = tile.NEEDS_WAITS not in function.attributes
        for op in (function, *livenesses[function.sym_name.data].ops):
            if isinstance(op, tile.ViewOp):
                continue
            accesses = list(aliases.own_accesses(op))
            with blaming(op):
                _check_stream(op, streams)
                check_accesses(op, accesses, aliases)
                if isinstance(op, tile.CallOp):
                    check_call(op, aliases, livenesses[callee_name(op)])
            if has_waits and isinstance(op, func.FuncOp | tile.ControlOp):
                for block in blocks_of(op):
                    check_waits(block, aliases)
            check_writable(op, accesses)
    for variable in aliases.symbols.values():
        with blaming(variable):
            _check_initializer(variable, aliases)
    if is_tile_ir(module):
        check_frames(aliases, livenesses)
        _check_written(module, aliases)


def _check_written(module: ModuleOp, aliases: AliasAnalysis) -> None:
    for read in unwritten_reads(module, aliases):
        if not read.may_be_harmless:
            what = f"{'part of ' if read.is_partial else ''}{name_of(read.buffer)}"
            verb = "returned" if isinstance(read.op, tile.OutputOp) else "read"
            refuse(read.op, f"{what} is {verb}, but nothing has written it; write it first")


def _check_signature(function: func.FuncOp) -> None:
    for type in function.function_type.inputs:
        if isa(type, TensorType):
            check_size(shape_of(type), dtype_of(type))
        elif isinstance(type, ShapedType):
            tile.check_memref(type)
    for op in outside_bodies(function):
        for region in op.regions:
            require(len(region.blocks) <= 1, "a region holds one block", len(region.blocks))


def _check_while(op: scf.WhileOp) -> None:
    """Checks the types on each edge of an `scf.while`. xDSL checks some, and with a traceback."""
    require(
        all(len(r.blocks) == 1 for r in op.regions), "a region holds one block", "another count"
    )
    before, after = op.before_region.block, op.after_region.block
    test, end = before.last_op, after.last_op
    is_closed = isinstance(test, scf.ConditionOp) and isinstance(end, scf.YieldOp)
    require(is_closed, "the regions must end in scf.condition and scf.yield", "other ops")
    assert test is not None
    assert end is not None
    for what, got, wanted in (
        ("the first region must take", before.arg_types, op.operand_types),
        ("scf.condition must pass on", test.operand_types[1:], op.result_types),
        ("the second region must take", after.arg_types, op.result_types),
        ("scf.yield must give", end.operand_types, op.operand_types),
    ):
        texts = [f"({', '.join(map(str, types))})" for types in (wanted, got)]
        require(tuple(got) == tuple(wanted), f"{what} {texts[0]}", texts[1])


def _check_replicas(module: ModuleOp) -> None:
    first: int | None = None
    for op in module.walk():
        if isinstance(op, ReplicatedOp):
            count = op.replicas.value.data
        elif isinstance(op, graph.VariableLike) and op.sharding:
            count = op.sharding.replicas
        else:
            continue
        with blaming(op):
            require(
                count == (first := first or count), f"there are {first} replicas elsewhere", count
            )


def _check_order(block: Block, visible: set[SSAValue]) -> None:
    """Checks that each definition dominates its uses, which xDSL's verifier does not."""
    defined: list[SSAValue] = list(block.args)
    visible.update(block.args)
    for op in block.ops:
        if not visible.issuperset(op.operands):
            refuse(op, "an operand is used before it is defined")
        for inner in blocks_of(op):
            _check_order(inner, visible)
        visible.update(op.results)
        defined += op.results
    visible.difference_update(defined)


def _check_stream(op: Operation, streams: dict[str, Attribute]) -> None:
    if isinstance(op, exchange.HostStreamOp | tile.StreamOp):
        stream = op.resource.name()
        (type,) = (*op.operand_types, *op.result_types)
        first = streams.setdefault(stream, type)
        require(type == first, f"{stream} has type {first} elsewhere", type)


def _check_initializer(variable: Operation, aliases: AliasAnalysis) -> None:
    if isinstance(variable, graph.VariableLike) and isinstance(variable.source, graph.ComputedAttr):
        function = aliases.symbols[variable.source.initializer.root_reference.data]
        for access in aliases.accesses(function):
            root = access.place.root
            read = aliases.symbols[root] if isinstance(root, str) and not access.writes else None
            is_resident = isinstance(read, graph.VariableLike) and not read.remote
            is_pure = isinstance(root, SSAValue) or is_resident
            require(is_pure, "an initializer only reads variables", "a transfer or an assignment")
