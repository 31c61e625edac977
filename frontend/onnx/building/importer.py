"""The IR that an import builds, and the values in it that are known before it runs."""

from collections.abc import Container, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from hashlib import blake2b
from math import inf
from typing import Literal

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import LocationAttr, StringAttr, TensorType, UnitAttr, UnknownLoc
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ....dialects import exchange, graph
from ....dialects.dims import DimsAttr
from ....dialects.exchange import transfers
from ....dialects.graph.emitter import Emitter
from ....dialects.graph.expr import Expr
from ....dialects.graph.marks import (
    CONSTANT_NODE,
    COUNTS,
    KEEP,
    RECOMPUTE,
    ROLE,
    STORED_NARROW,
    StatedRole,
)
from ....dialects.module import MAIN
from ....dialects.names import label_of
from ....dialects.plugins import missing_entry
from ....dialects.reference.semantics import SEMANTICS, evaluate
from ....dialects.specialization import open_sizes_in
from ....dialects.types import dtype_of, is_open, size_of, tensor_type
from ....passes.analysis.binds import names_in
from ....passes.analysis.counting import is_counting_kernel
from ....passes.analysis.matching import origin_of
from ....passes.utils.symbols import state_variable
from ....protocol.computed import FIRST_BOUND, ComputedRanges
from ....support.conventions.draws import RUN_NUMBER, RUN_SEED
from ....support.conventions.location import Location
from ....support.conventions.training import SEED, STEP
from ....support.dims import Dim, Undecided, lower, upper
from ....support.dtypes import INT64, Array, Shape, is_float
from ....support.errors import NeedsElementsError, UnsupportedError
from ....support.limits import (
    MAX_DECIDING_ELEMENTS,
    MAX_FOLDED_ELEMENTS,
    MAX_FOLDING_WORK,
    MAX_IMPORT_EFFORT,
    MAX_IMPORT_EFFORT_PER_NODE,
)
from ..files.weights import StoredTensor
from .computed import ComputedSizes
from .size_arithmetic import Partial, Ramp, first_question, fold, is_numeric
from .statistics import RunningStatistics

_WEIGHING = graph.CompareOp | graph.ContractionOp | graph.ReduceOp | graph.ArgReduceOp
"""The ops that, on floats, do a model's own work, and never arithmetic on scales and sizes."""

_ITERATION_STRIDE = 1 << 32
"""The distance between the steps that two iterations draw for, beyond the length of any run."""

_NESTING_STRIDE = 0x9E3779B9
"""The distance between an outer loop's iterations. Its multiples lie evenly modulo 2 ** 32."""

Mode = Literal["inference", "training", "evaluation"]


@dataclass(frozen=True)
class Unknown:
    """The result of constant evaluation for a value that only a run can tell."""

    depends_on: str
    input: str | None = None
    """The input that the value follows from by mere shape arithmetic, if there is one."""

    question: Undecided | None = None
    """The question about open sizes whose answer may make the value known, or `input` enough."""

    def through(self, op: Operation) -> "Unknown":
        """The `Unknown` for an op's result, if this is the one for an operand."""
        sizes = [size_of(x) for x in (*op.operands, *op.results)]
        is_small = all(lower(size) <= MAX_DECIDING_ELEMENTS for size in sizes)
        is_on_floats = any(is_float(dtype_of(operand)) for operand in op.operands)
        if self.input is None or not is_small or (is_on_floats and isinstance(op, _WEIGHING)):
            return Unknown(self.depends_on)
        return replace(self, question=self.question or first_question(sizes))

    def error(self, what: str) -> UnsupportedError | Undecided:
        if self.question:
            return self.question
        message = f"{what} must be known when compiling, but depends on {self.depends_on}"
        if self.input is None:
            return UnsupportedError(f"{message}; only sizes can depend on data")
        return NeedsElementsError(f"{message}; make it a constant or an initializer", self.input)


class Importer:
    """The state of one import: the ops of `@main`, their variables, and the folded values."""

    def __init__(
        self,
        nodes: int,
        mode: Mode = "inference",
        update_batch_norm: bool = False,
        computed: ComputedRanges | None = None,
        first_bound: int = FIRST_BOUND,
        decodes: bool = False,
    ):
        """Starts an import. The model's count of `nodes` sets the limit on the work."""
        self._allowed = MAX_IMPORT_EFFORT + MAX_IMPORT_EFFORT_PER_NODE * nodes
        self._spent = 0
        self._folded: float = 0
        self.mode: Mode = mode
        self.update_batch_norm = update_batch_norm
        self.decodes = decodes
        """Whether every sequence fills its past, which holds all of its earlier tokens."""

        counters = (RUN_SEED, RUN_NUMBER) if mode == "inference" else (SEED, STEP)
        self._counters = [state_variable(name, INT64) for name in counters]
        self._draws, self._dropouts = False, 0
        self._loops: list[Expr] = []
        self.path: list[Sequence[str]] = []
        """The outputs of the node being imported, after those of the nodes that it lies in."""

        self.computed = ComputedSizes(self, computed or ComputedRanges(), first_bound)
        self.statistics = RunningStatistics(self.variable_of)
        self._block = Block()
        self._builder = Builder(InsertPoint.at_end(self._block))
        self._builder.operation_insertion_handler.append(self._locate)
        self._reads: dict[StoredTensor, SSAValue] = {}
        self._variables: dict[SSAValue, tuple[graph.VariableOp, StoredTensor]] = {}
        self._known: dict[SSAValue, Partial | Unknown] = {}
        self._buffers: dict[int, transfers.BufferOp] = {}
        self._overwritten: dict[Operation, SSAValue] = {}
        self.emit = Emitter(self._builder)
        self.location: LocationAttr = UnknownLoc()
        """The location of the ops that are emitted next."""

        self.placement = graph.Placement()
        self.mark: str | None = None
        """The mark, `recompute` or `keep`, of the work that is emitted next."""

    def spend(self) -> None:
        """Counts a node or an op against the limit.

        Past it every call fails, so retries are short.
        """
        self._spent += 1
        if self._spent > self._allowed:
            raise UnsupportedError(
                f"writing it out takes over {self._allowed:,} ops, the most for so small a model"
            )

    def _locate(self, op: Operation) -> None:
        self.spend()
        op.location = self.location
        graph.place(op, phase=self.placement.phase, device=self.placement.device)
        if self.mark and _is_work(op):
            op.attributes[self.mark] = UnitAttr()

    def keep(self, tensor: Expr) -> None:
        """Bars a tensor from recomputation, and so too the storage that it is a view of."""
        op = tensor.value.owner
        while isinstance(op, Operation) and _is_work(op):
            op.attributes.pop(RECOMPUTE, None)
            op.attributes[KEEP] = UnitAttr()
            op = op.input.owner if isinstance(op, graph.ViewOp) else None

    def state_location(self, tensor: Expr, location: Location) -> bool:
        """Gives a location to a tensor that the main graph computes. Says whether it is one."""
        op = tensor.value.owner
        if not isinstance(op, Operation) or not op.operands or op.parent is not self._block:
            return False
        op.attributes[graph.LOCATION] = graph.LocationAttr(location)
        return True

    @contextmanager
    def inside(self, block: Block) -> Generator[None]:
        outside = self._builder.insertion_point
        self._builder.insertion_point = InsertPoint.at_end(block)
        try:
            with self.computed.in_block():
                yield
        finally:
            self._builder.insertion_point = outside

    def insert(self, op: Operation) -> list[Expr]:
        return [Expr(result, self.emit) for result in self._builder.insert(op).results]

    def read(self, weight: StoredTensor, frozen: bool = False) -> Expr:
        """The value of a weight's variable. `finish` inserts the read, before its first use."""
        if weight not in self._reads:
            type = tensor_type(weight.shape, weight.dtype)
            variable = graph.VariableOp(weight.name, type, weight.source, frozen)
            if isinstance(weight.source, graph.BoundAttr) and is_counting_kernel(weight.read()):
                variable.attributes[COUNTS] = UnitAttr()
            self._reads[weight] = value = graph.ReadOp(variable).result
            self._variables[value] = variable, weight
        return Expr(self._reads[weight], self.emit)

    def read_constant(self, weight: StoredTensor) -> Expr:
        """The value of a `Constant` node, as a variable that may be chosen to train."""
        value = self.read(weight)
        self._variables[value.value][0].attributes[CONSTANT_NODE] = UnitAttr()
        return value

    def state_role(self, tensor: Expr, role: StatedRole) -> None:
        """Gives a role to the float variable that the tensor is a view of, unless it has one."""
        variable, _ = self._variables.get(origin_of(tensor.value), (None, None))
        if variable and is_float(dtype_of(variable.type)):
            variable.attributes.setdefault(ROLE, StringAttr(role.value))

    def mark_stored_narrow(self, tensor: Expr) -> None:
        """Marks the variable that the tensor is read from, if it has one, as standing for f32."""
        if found := self._variables.get(tensor.value):
            found[0].attributes[STORED_NARROW] = UnitAttr()

    def buffer(self, number: int, type: Attribute) -> transfers.BufferOp:
        """The remote buffer with this id. If it is new, it gets one row of this type."""
        if number not in self._buffers:
            self._buffers[number] = transfers.BufferOp(f"remote_buffer.{number}", 1, type)
        return self._buffers[number]

    def overwrite(self, names: Container[str], new: Expr) -> None:
        """Assigns the initializer that goes by one of these names, if there is one."""
        for read, (variable, weight) in self._variables.items():
            is_constant = variable.frozen or CONSTANT_NODE in variable.attributes
            if weight.name in names and not is_constant:
                self._overwritten[self._builder.insert(graph.AssignOp(variable, new.value))] = read

    @contextmanager
    def iterating(self, counter: Expr) -> Generator[None]:
        """A context for the body of a loop, whose iterations `counter` numbers."""
        self._loops.append(counter)
        try:
            yield
        finally:
            self._loops.pop()

    def random(self, shape: Shape, seed: int | None, draw: int) -> Expr:
        """Uniform numbers that differ in each run, node, call of a function and iteration.

        The stream is a hash of the node's `path`, so that a node draws the same whatever else is
        imported. One with a `seed` of its own ignores the session's, and as in onnxruntime draws
        the same as others in its graph with that seed. `draw` tells a node's tensors apart.
        """
        place = repr([self.path if seed is None else self.path[:-1], draw]).encode()
        return self._random(shape, seed, int.from_bytes(blake2b(place, digest_size=7).digest()))

    def dropout_noise(self, shape: Shape) -> Expr:
        """Uniform numbers for dropout in training, whose checkpoints go by streams in order."""
        self._dropouts += 1
        return self._random(shape, None, self._dropouts - 1)

    def _random(self, shape: Shape, own_seed: int | None, stream: int) -> Expr:
        self._draws = True
        seed, step = (self.insert(graph.ReadOp(counter))[0] for counter in self._counters)
        seed = seed if own_seed is None else seed.like(own_seed)
        if self._loops:
            iteration, *inner = self._loops
            for counter in inner:
                iteration = iteration * _NESTING_STRIDE + counter
            step += iteration * _ITERATION_STRIDE
        return seed.wrap(graph.RandomOp(seed.value, step.value, stream, shape))

    def variable_of(self, tensor: Expr) -> graph.VariableOp | None:
        """The variable that the tensor is a read of."""
        variable, _ = self._variables.get(tensor.value, (None, None))
        return variable

    def postpone(self, tensor: Expr, cause: Unknown) -> None:
        """Records that a result of a branch would be known if its condition were."""
        self._known[tensor.value] = cause.question or cause

    def evaluate(self, tensor: Expr) -> Array | Unknown:
        """Computes the tensor from constants and initializers, if it depends on nothing else."""
        value = self.evaluate_sizes(tensor)
        if isinstance(value, Unknown) or is_numeric(value):
            return value
        return Unknown("open sizes", question=first_question(value.flat))

    def evaluate_sizes(self, tensor: Expr) -> Array | Unknown:
        """The tensor's known elements, as an array of objects if some are open sizes."""
        known, pending = self._known, [tensor.value]
        while pending:
            if (value := pending[-1]) in known:
                pending.pop()
            elif isinstance(step := self._evaluate_step(value), SSAValue):
                pending.append(step)
            else:
                known[value] = step
        result = known[tensor.value]
        if isinstance(result, Unknown):
            return result
        if isinstance(result, Ramp):
            elements = tensor.shape
        elif isinstance(result, Undecided):
            elements = [result]
        else:
            elements = [] if is_numeric(result) else [x for x in result.flat if type(x) is not Dim]
        if (question := first_question(elements)) is None and isinstance(result, np.ndarray):
            return result
        return Unknown("open sizes", question=question)

    def traced(self, tensor: Expr, unknown: Unknown) -> Unknown:
        """The tensor's `Unknown`, with an input that it depends on as the cause, if there is one.

        Evaluation stops at the first obstacle, such as a large weight or a recurrent layer.
        """
        seen, pending = {tensor.value}, [tensor.value]
        while pending and unknown.input is None and unknown.question is None:
            if isinstance(op := (value := pending.pop()).owner, exchange.HostLoadOp):
                load = self.evaluate(tensor.wrap(value))
                return Unknown(load.depends_on) if isinstance(load, Unknown) else unknown
            if isinstance(op, Operation):
                operands = dict.fromkeys(x for inner in op.walk() for x in inner.operands)
                pending += [x for x in reversed(operands) if x not in seen]
                seen.update(operands)
        return unknown

    def stand_in(self, type: TensorType, origin: Unknown) -> Expr:
        """A tensor in place of one that cannot be imported, which evaluates to `origin`."""
        (tensor,) = self.insert(exchange.HostLoadOp("stand_in", type))
        self._known[tensor.value] = origin
        return tensor

    def _evaluate_step(self, value: SSAValue) -> Partial | Unknown | SSAValue:
        """The value, or else an operand that must be evaluated first."""
        op = value.owner
        if isinstance(op, exchange.HostLoadOp):
            return Unknown(f"the data of {op.resource.name()}", op.stream_name).through(op)
        if isinstance(op, graph.RandomOp):
            return Unknown("random numbers")
        if isinstance(op, transfers.LoadOp):
            return Unknown("a remote buffer")
        if isinstance(op, graph.TensorOp) and type(op) not in SEMANTICS:
            return Unknown(f"{label_of(op)!r} ({missing_entry(op, 'reference semantics')})")
        if not isinstance(op, Operation):
            return Unknown("the course of a loop")
        if not (type(op) in SEMANTICS or value in self._variables):
            return Unknown(f"the result of {label_of(op)!r}, which only a run computes")
        operands: list[Partial] = []
        specializable: Unknown | None = None
        for operand in op.operands:
            if isinstance(array := self._known.get(operand, operand), SSAValue):
                return array
            if not isinstance(array, Unknown):
                operands.append(array)
            elif (cause := array.through(op)).input is None:
                return cause
            else:
                # Compiling for an input's elements helps only if no other operand is data.
                specializable = specializable or cause
        if specializable:
            return specializable
        if any(map(is_open, (value, *op.operands))):
            return fold(op, operands)
        if size_of(value) > MAX_FOLDED_ELEMENTS:
            return Unknown(f"a tensor of over {MAX_FOLDED_ELEMENTS} elements ({label_of(op)!r})")
        if (folded := self._folded + _folding_work(op)) > MAX_FOLDING_WORK:
            return Unknown(f"more work than is done while compiling ({label_of(op)!r})")
        self._folded = folded
        if value in self._variables:
            return self._variables[value][1].read()
        arrays = [x for x in operands if isinstance(x, np.ndarray) and is_numeric(x)]
        has_open_start = isinstance(op, graph.SliceOp) and isinstance(op.starts, DimsAttr)
        if len(arrays) < len(operands) or has_open_start or isinstance(op, graph.SizesOp):
            return fold(op, operands)
        return evaluate(op, arrays)[0]

    def finish(self) -> Sequence[Operation]:
        """The module's ops: the variables that are used, the remote buffers, and `@main`."""
        _erase_dead_ops(self._block, self.computed.removable)
        variables: list[Operation] = [*self._counters] if self._draws else []
        for op in list(self._block.ops):
            operands = [operand for inner in op.walk() for operand in inner.operands]
            # The old value may still be wanted under another name.
            operands += [self._overwritten[op]] if op in self._overwritten else []
            for operand in operands:
                if isinstance(read := operand.owner, graph.ReadOp) and read.parent is None:
                    read.location = op.location
                    self._block.insert_op_before(read, op)
                    variables.append(self._variables[operand][0])
        self._block.add_op(func.ReturnOp())
        return [
            *variables,
            *self._buffers.values(),
            func.FuncOp(MAIN, ((), ()), Region(self._block)),
        ]


def _is_work(op: Operation) -> bool:
    return isinstance(op, graph.TensorOp) and bool(op.operands)


def _folding_work(op: Operation) -> float:
    """An estimate of the work of evaluating the op, in elements."""
    # A window's padding can be of any size, however small its operands and its result are.
    if isinstance(op, graph.ConvOp | graph.PoolOp):
        return inf
    if isinstance(op, graph.MatmulOp):
        return upper(size_of(op.result) * op.depth)
    return upper(sum(map(size_of, (*op.operands, *op.results))))


def _erase_dead_ops(block: Block, unused: set[str]) -> None:
    """Erases the ops without uses, and the binds of those symbols in `unused` that stay so."""
    for op in reversed(list(block.ops)):
        is_needed = not op.results or isinstance(op, exchange.HostLoadOp)
        if isinstance(op, graph.BindOp) and op.subject_name in unused:
            block.erase_op(op)
        elif is_needed or any(result.first_use for result in op.results):
            for region in op.regions:
                _erase_dead_ops(region.block, unused)
            if unused:
                unused -= names_in(open_sizes_in(op))
        else:
            block.erase_op(op)
