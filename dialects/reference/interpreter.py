"""The reference interpreter of graph and exchange IR, in NumPy. It serves to check passes."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from xdsl.dialects import arith, func, scf, tensor
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.hints import isa

from ...support.conventions.draws import RUN_NUMBER
from ...support.conventions.replicas import Peers, ThreadPeers
from ...support.conventions.training import REPLICA, STEP
from ...support.dims import ShapeSolver
from ...support.dims import evaluate as evaluate_size
from ...support.dtypes import INT64, Array
from ...support.errors import InputError, ModelError, OutOfRange, SizeOutOfRange, UnsupportedError
from ...support.messages import shape_text
from .. import exchange, graph
from ..dims import size_in
from ..exchange import transfers
from ..exchange.collectives import COLLECTIVE_OPS, CollectiveOp
from ..graph.marks import SPECULATIVE
from ..interfaces import overwritten_by
from ..module import entry_of, symbols_of
from ..names import label_of
from ..plugins import is_from_plugin, missing_entry
from ..specialization import specialized
from ..types import dtype_of, is_open, shape_of, static_shape_of
from .alias import Alias
from .semantics import SEMANTICS, appended, evaluate, index_error


def stored_value(variable: graph.VariableLike, bound: Mapping[str, Array]) -> Array:
    """The initial value of a variable that is not computed. For a shard, it is the whole tensor."""
    source, shape = variable.source, variable.whole_shape
    if isinstance(source, graph.LiteralAttr):
        return source.array(shape)
    if isinstance(source, graph.FileAttr):
        array = np.empty(shape, dtype_of(variable.type))
        source.data.read_into(array)
        return array
    if isinstance(source, graph.UniformAttr):
        array = np.empty(shape, dtype_of(variable.type))
        source.data.reader()(array.reshape(-1))
        return array
    if variable.variable_name not in bound:
        raise ModelError(f"no array is bound to the variable {variable.variable_name!r}")
    return bound[variable.variable_name]


class Interpreter:
    """Runs a module op by op, and keeps its variables and remote buffers from run to run."""

    def __init__(
        self, module: ModuleOp, bound: Mapping[str, Array] | None = None, peers: Peers | None = None
    ):
        self._module, self._symbols = module, symbols_of(module)
        self._peers = peers or ThreadPeers()
        self._bound = {**(bound or {}), REPLICA: np.array(self._peers.rank, INT64)}
        self._state: dict[str, Alias] = {}
        self._rows: dict[tuple[str, int], Array] = {}
        self._inputs: Mapping[str, Array] = {}
        self._outputs: dict[str, Array] = {}
        self._sizes: dict[str, int] = {}
        """The value of each symbol in this run."""

        self.gradients: dict[str, Array] = {}
        """The latest value of each `graph.gradient`, by the weight's symbol."""

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Runs the entry function, whose inputs and outputs are host streams."""
        entry = entry_of(self._module)
        if entry is None:
            raise ModelError("there is nothing to run: the module needs a function @main")
        self._inputs, self._outputs = inputs, {}
        self._sizes = _solved(self._module, inputs)
        with self._transaction():
            self.call(entry.sym_name.data, [])
        if RUN_NUMBER in self._symbols:
            self._state[RUN_NUMBER] = Alias.of(np.asarray(self.variable(RUN_NUMBER) + 1))
        return self._outputs

    def call(self, symbol: str, arguments: Sequence[Array]) -> list[Array]:
        return self._run_copied(self._body_of(symbol), arguments, {})

    def variable(self, symbol: str) -> Array:
        """The present value of a variable."""
        return self._storage_of(symbol).read()

    @contextmanager
    def _transaction(self) -> Generator[None]:
        """A run whose speculative writes last only if it ends well, and advances any step count."""
        marked = {name for name, op in self._symbols.items() if SPECULATIVE in op.attributes}
        variables = (name for name in marked if isinstance(self._symbols[name], graph.VariableOp))
        saved, rows = {name: Alias.of(self.variable(name)) for name in variables}, dict(self._rows)
        step = self.variable(STEP) if marked and STEP in self._symbols else None
        is_committed = False
        try:
            yield
            is_committed = step is None or self.variable(STEP) != step
        finally:
            if not is_committed:
                self._state |= saved
                self._rows = {row: x for row, x in self._rows.items() if row[0] not in marked}
                self._rows |= {row: x for row, x in rows.items() if row[0] in marked}

    def buffer(self, symbol: str) -> Array:
        """The present rows of a remote buffer."""
        op = self._symbols[symbol]
        assert isinstance(op, transfers.BufferOp)
        return np.stack([self._held((symbol, row)) for row in range(transfers.rows_of(op))])

    def _body_of(self, symbol: str) -> Block:
        function = self._symbols[symbol]
        assert isinstance(function, func.FuncOp)
        return function.body.block

    def _storage_of(self, symbol: str) -> Alias:
        if symbol not in self._state:
            op = self._symbols[symbol]
            assert isinstance(op, graph.VariableOp)
            if isinstance(op.source, graph.ComputedAttr):
                (value,) = self.call(op.source.initializer.root_reference.data, [])
            else:
                value = stored_value(op, self._bound)
                value = op.sharding.shard_of(value, self._peers.rank) if op.sharding else value
            self._state[symbol] = Alias.of(value)
        return self._state[symbol]

    def _run_copied(
        self, block: Block, arguments: Sequence[Array], values: dict[SSAValue, Alias]
    ) -> list[Array]:
        """Runs a block whose arguments and results go by value, as those of a loop do."""
        results = self._run_block(block, [*map(Alias.of, arguments)], values)
        return [result.read() for result in results]

    def _run_block(
        self, block: Block, arguments: Sequence[Alias], values: dict[SSAValue, Alias]
    ) -> list[Alias]:
        values.update(zip(block.args, arguments, strict=True))
        *ops, terminator = block.ops
        for op in ops:
            values.update(zip(op.results, self._run_op(op, values), strict=True))
        return [values[operand] for operand in terminator.operands]

    def _run_op(self, op: Operation, values: dict[SSAValue, Alias]) -> list[Alias]:
        aliases = [values[operand] for operand in op.operands]
        if isinstance(op, graph.ViewOp):
            return [aliases[0].through(specialized(op, self._sizes))]
        if isinstance(op, graph.BorrowOp):
            return [self._storage_of(op.symbol)]
        if isinstance(op, func.CallOp):
            return self._run_block(self._body_of(op.callee.root_reference.data), aliases, {})
        operands = [alias.read() for alias in aliases]
        if type(op) in SEMANTICS:
            results = evaluate(specialized(op, self._sizes), operands)
        elif handler := _HANDLERS.get(type(op)):
            results = handler(self, op, operands, values)
        elif is_from_plugin(type(op)):
            raise UnsupportedError(missing_entry(op, "reference semantics"))
        else:
            raise UnsupportedError(f"{op.name} cannot be interpreted")
        if (target := overwritten_by(op)) is None:
            return [*map(Alias.of, results)]
        values[target].write(*results)
        return [values[target]]

    # The handlers in `_HANDLERS`. Each takes an op, its operands, and the values in scope.

    def host_load(self, op: exchange.HostLoadOp, *_: object) -> list[Array]:
        if op.stream_name not in self._inputs:
            raise InputError(f"{op.resource.name()} is missing")
        return [self._inputs[op.stream_name]]

    def host_store(self, op: exchange.HostStoreOp, operands: list[Array], _: object) -> list[Array]:
        self._outputs[op.stream_name] = np.array(operands[0])
        return []

    def read(self, op: graph.ReadOp, *_: object) -> list[Array]:
        return [self.variable(op.symbol)]

    def assign(self, op: graph.AssignOp, operands: list[Array], _: object) -> list[Array]:
        self._state[op.symbol] = Alias.of(np.array(operands[0]))
        return []

    def assign_part(
        self, op: graph.AssignPartOp | transfers.StoreOp, operands: list[Array], _: object
    ) -> list[Array]:
        new = _with_part(self.variable(op.symbol), op.positions, operands[0])
        self._state[op.symbol] = Alias.of(new)
        return []

    def append(self, op: graph.AppendOp, operands: list[Array], _: object) -> list[Array]:
        self._state[op.symbol] = Alias.of(appended(op, self.variable(op.symbol), *operands))
        return []

    def gradient(self, op: graph.GradientOp, operands: list[Array], _: object) -> list[Array]:
        self.gradients[op.symbol] = np.array(operands[0])
        return []

    def check(
        self, op: graph.BindOp | graph.CheckOp, operands: list[Array], _: object
    ) -> list[Array]:
        value, (low, high) = int(operands[0]), (evaluate_size(n, self._sizes) for n in op.ends)
        subject, is_bind = op.subject_name, isinstance(op, graph.BindOp)
        if not low <= value <= high:
            if is_bind:
                raise SizeOutOfRange(label_of(op), subject, value, {subject: (low, high)})
            raise OutOfRange(label_of(op), subject, value, low, high)
        if is_bind:
            self._sizes[subject] = value
        return []

    def skip(self, *_: object) -> list[Array]:
        return []

    def copy(self, _op: Operation, operands: list[Array], _: object) -> list[Array]:
        return operands[:1]

    def _row(self, op: transfers.RowAccessOp, operands: list[Array]) -> tuple[str, int]:
        """The symbol and the number of the row that a transfer names."""
        remote = self._symbols[op.symbol]
        assert isinstance(remote, transfers.RemoteSymbol)
        row = op.row.value.data + (operands[-1].item() if op.row_index and not op.spans else 0)
        if not 0 <= row < (rows := transfers.rows_of(remote)):
            raise index_error(op, row, rows)
        return op.symbol, row

    def load(self, op: transfers.LoadOp, operands: list[Array], _: object) -> list[Array]:
        held = self._held(self._row(op, operands))
        if op.spans:
            return [_with_spans(op, np.zeros_like(held), operands[-1], held)]
        return [held if op.positions is None else held[op.positions.start : op.positions.stop]]

    def _held(self, row: tuple[str, int]) -> Array:
        """The present contents of a buffer's row, or of a remote variable."""
        if isinstance(buffer := self._symbols[row[0]], transfers.BufferOp):
            shape = [evaluate_size(size, self._sizes) for size in shape_of(buffer.type)]
            return self._rows.get(row, np.zeros(shape, dtype_of(buffer.type)))
        return self.variable(row[0])

    def store(self, op: transfers.StoreOp, operands: list[Array], _: object) -> list[Array]:
        row = self._row(op, operands)
        if op.spans:
            operands = [_with_spans(op, self._held(row), operands[-1], operands[0])]
        if isinstance(self._symbols[op.symbol], graph.VariableOp):
            return self.assign_part(op, operands, _)
        self._rows[row] = _with_part(self._held(row), op.positions, operands[0])
        return []

    def lookup(self, op: transfers.LookupOp, operands: list[Array], _: object) -> list[Array]:
        table, indices = self.variable(op.symbol), operands[0]
        if (wrong := indices[(indices < -len(table)) | (indices >= len(table))]).size:
            raise index_error(op, wrong[0], len(table))
        return [np.asarray(table[indices])]

    def multi(self, op: transfers.MultiOp, _: object, values: dict[SSAValue, Any]) -> list[Array]:
        return self._run_copied(op.body.block, [], values)

    def collective(self, op: CollectiveOp, operands: list[Array], _: object) -> list[Array]:
        self._peers.check_count(op.replicas.value.data)
        result = np.empty(static_shape_of(op.result), dtype_of(op.result))
        self._peers.exchange(op.KIND, operands[0].reshape(-1), result.reshape(-1))
        return [result]

    def index_constant(self, op: arith.ConstantOp, *_: object) -> list[Array]:
        if not isa(op.value, IntegerAttr):
            raise UnsupportedError("outside a scalar body, arith.constant must be an integer")
        return [np.asarray(op.value.value.data)]

    def extent(self, op: graph.ExtentOp, *_: object) -> list[Array]:
        return [np.asarray(evaluate_size(size_in(op.size), self._sizes))]

    def extract(self, _op: tensor.ExtractOp, operands: list[Array], _: object) -> list[Array]:
        source, *position = operands
        return [np.asarray(source[tuple(position)])]

    def loop(
        self, op: scf.ForOp, operands: list[Array], values: dict[SSAValue, Alias]
    ) -> list[Array]:
        carried = operands[3:]
        for index in range(*map(int, operands[:3])):
            carried = self._run_copied(op.body.block, [np.asarray(index), *carried], values)
        return carried

    def conditional_loop(
        self, op: scf.WhileOp, operands: list[Array], values: dict[SSAValue, Alias]
    ) -> list[Array]:
        while True:
            goes_on, *passed = self._run_copied(op.before_region.block, operands, values)
            if not goes_on:
                return passed
            operands = self._run_copied(op.after_region.block, passed, values)

    def branch(
        self, op: scf.IfOp, operands: list[Array], values: dict[SSAValue, Alias]
    ) -> list[Array]:
        region = op.true_region if operands[0] else op.false_region
        return self._run_copied(region.block, [], values) if region.blocks else []


def _solved(module: ModuleOp, inputs: Mapping[str, Array]) -> dict[str, int]:
    """The symbols' values for these inputs."""
    loads = (op for op in module.walk() if isinstance(op, exchange.HostLoadOp))
    declared = {op.stream_name: shape_of(op.result) for op in loads if is_open(op.result)}
    solver, shapes = ShapeSolver(declared), {name: np.shape(x) for name, x in inputs.items()}
    if (solution := solver.solve(shapes)) is None:
        name, _ = solver.mismatch(shapes)
        got = shape_text(shapes[name]) if name in shapes else "nothing"
        raise InputError(f"input {name!r} must have shape {list(declared[name])}, got {got}")
    return dict(solution.sizes)


def _with_part(whole: Array, positions: range | None, part: Array) -> Array:
    if positions is None:
        return np.array(part)
    return np.concatenate([whole[: positions.start], part, whole[positions.stop :]])


def _with_spans(op: Operation, whole: Array, spans: Array, source: Array) -> Array:
    """A copy of `whole` that has the source's entries in the spans."""
    if (wrong := spans[(spans < 0) | (spans > len(whole))]).size:
        raise index_error(op, wrong[0], len(whole))
    result = whole.copy()
    for start, stop in spans:
        result[start:stop] = source[start:stop]
    return result


_HANDLERS: dict[type[Operation], Callable[[Interpreter, Any, list[Array], Any], list[Array]]] = {
    exchange.HostLoadOp: Interpreter.host_load,
    exchange.HostStoreOp: Interpreter.host_store,
    exchange.DeviceCopyOp: Interpreter.copy,
    graph.ReadOp: Interpreter.read,
    graph.AssignOp: Interpreter.assign,
    graph.AssignPartOp: Interpreter.assign_part,
    graph.AppendOp: Interpreter.append,
    graph.GradientOp: Interpreter.gradient,
    graph.CallMarkOp: Interpreter.skip,
    graph.BindOp: Interpreter.check,
    graph.CheckOp: Interpreter.check,
    graph.CopyOp: Interpreter.copy,
    transfers.LoadOp: Interpreter.load,
    transfers.StoreOp: Interpreter.store,
    transfers.WaitOp: Interpreter.skip,
    transfers.LookupOp: Interpreter.lookup,
    transfers.MultiOp: Interpreter.multi,
    transfers.IoCopyOp: Interpreter.copy,
    **dict.fromkeys(COLLECTIVE_OPS, Interpreter.collective),
    arith.ConstantOp: Interpreter.index_constant,
    tensor.ExtractOp: Interpreter.extract,
    scf.ForOp: Interpreter.loop,
    scf.WhileOp: Interpreter.conditional_loop,
    scf.IfOp: Interpreter.branch,
    graph.ExtentOp: Interpreter.extent,
}
"""The handlers of the ops that need more than their operands: state, streams, control flow."""
