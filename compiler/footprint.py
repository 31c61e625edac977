"""The memory that grows with a graph, beside its tensors: the compiler's and a loaded program's.

It is counted from the IR and never measured, so that one budget always gives one plan.
`benchmarks/sweep.py` checks the rates against real processes.
"""

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..dialects import graph
from ..dialects.exchange import transfers
from ..dialects.module import symbols_of
from ..dialects.types import is_tensor, most_elements_of
from ..passes.analysis import CallExpansion
from ..passes.analysis.blocks import outside_bodies
from ..passes.analysis.calls import AnyCallOp, callee_name, callees_first
from ..passes.analysis.variables import variables_of
from ..protocol.request import CompileRequest
from ..protocol.reserves import IO_BUFFERS
from ..support.dims import is_static
from ..support.sizes import MIB
from .config import MAX_UNROLLED

_LIBRARIES = 96 * MIB
"""A child that has run the passes on a small graph."""

_COMPILED_OP = 3100
"""An op in a child, with its share of the analyses and of the executable."""

_LOADED_OP = 180
"""An op's share of the step table, the steps' records and the object code."""

_LOADED_VARIABLE = 3000
"""The objects that describe, hold and save a variable."""

_EXPECTED_OP = 420
"""An expected op's share of the programs for a full and a short batch, and their evaluations."""

_OPEN_PROGRAMS = 3
"""How many times as many programs a session holds for open sizes, with one for each rung."""

_GROWTH = {False: 5, True: 14}
"""The most ops of tile IR for each op of a model, by whether it trains."""

_LOWERED = 1.7
"""The most ops of tile IR for each op of fused graph IR, transfers and views included."""

_UPDATE_OPS = 50


def op_count(module: ModuleOp) -> int:
    """The ops of a module with its calls inlined, as they are while it is lowered."""
    symbols, counts, called = symbols_of(module), dict[Operation, int](), set[Operation]()
    for function in callees_first(symbols):
        ops = list(function.walk())
        named = (symbols.get(callee_name(op)) for op in ops if isinstance(op, AnyCallOp))
        called.update(callees := [callee for callee in named if callee and callee in counts])
        counts[function] = len(ops) + sum(map(counts.__getitem__, callees))
    return sum(counts.get(op, 1) for op in module.ops if op not in called)


def compiler_bytes(ops: int, graph_bytes: int) -> int:
    """The capacity for a child that holds so many ops, and a source of this size less weights."""
    # A source is in memory several times while it is read.
    return _LIBRARIES + max(ops * _COMPILED_OP, 3 * graph_bytes) + 2 * graph_bytes - IO_BUFFERS


def loaded_bytes(module: ModuleOp) -> int:
    """What a session holds for the program of this tile IR, beside its tensors."""
    expansion, size = CallExpansion(symbols_of(module)), op_count(module) * _LOADED_OP
    for op in module.ops:
        if isinstance(op, func.FuncOp):
            size += sum(len(x) for inner in outside_bodies(op) for x in expansion.labels(inner))
        elif isinstance(op, graph.VariableLike | transfers.BufferOp):
            size += _LOADED_VARIABLE
        if isinstance(op, graph.VariableLike) and isinstance(op.source, graph.LiteralAttr):
            size += op.source.elements.nbytes
    return size


def lowered_ops(fused_ops: int) -> int:
    """An estimate of the ops that so many come to once they are lowered."""
    return int(fused_ops * _LOWERED)


def expected_ops(start: ModuleOp, request: CompileRequest, piece: int | None = None) -> int:
    """An estimate of the ops that normalized IR comes to, with tensors in pieces of this size.

    An evaluation counts as the training step that it is loaded beside.
    """
    ops, updates = op_count(start), [op for op in variables_of(start).values() if op.trainable]
    pieces = len(updates)
    if piece is not None:
        pieces += sum(most_elements_of(op.type) // piece for op in updates)
        tensors = (x for op in start.walk() for x in op.results if is_tensor(x))
        ops += sum(most_elements_of(x) // piece for x in tensors)
    copies = count if (count := request.options.micro_batches or 1) <= MAX_UNROLLED else 1
    return ops * copies * _GROWTH[request.training is not None] + pieces * _UPDATE_OPS


def expected_programs_bytes(start: ModuleOp, request: CompileRequest) -> int:
    """An estimate of what a session holds for the programs that it takes turns with."""
    is_exact = all(map(is_static, request.shapes.values()))
    return expected_ops(start, request) * _EXPECTED_OP * (1 if is_exact else _OPEN_PROGRAMS)
