"""Hoisting invariant work out of the run, into initializer functions that run once."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects import graph
from ...dialects.graph.marks import BACKWARD, PIECE, RECOMPUTED
from ...dialects.graph.placement import PLACEMENT
from ...dialects.interfaces import ViewLike
from ...dialects.module import functions_of, symbols_of
from ..analysis.calls import initializers_of
from ..analysis.invariants import Invariants
from ..analysis.matching import structure_of
from ..base import Pass
from ..needs import FROZEN_WEIGHTS, VALUES
from ..utils.rewriting import inherit, pass_name_on
from ..utils.symbols import erase_unused_variables

_DIGEST_LENGTH = 16
_STEM_LENGTH = 48
_MAX_COPIED_VIEWS = 4
"""The longest chain of views that each initializer copies. Longer ones are stored and shared."""


@dataclass(eq=False)
class _Derivation:
    """One way to compute an invariant value, however many ops in the module spell it out."""

    op: Operation
    operands: Sequence["_Derivation"]
    digest: str
    stem: str
    """The start of the value's name, taken from the largest variable that goes into it."""

    position: int
    views: int
    """The length of the chain of views that ends here."""

    is_stored: bool = False
    needed_by: set["_Derivation"] = field(default_factory=set["_Derivation"])
    """The stored values whose initializers use this one."""

    @property
    def name(self) -> str:
        return f"{self.stem}.{self.op.name.partition('.')[2]}.{self.digest[:_DIGEST_LENGTH]}"


def _is_free(op: Operation) -> bool:
    return isinstance(op, graph.ReadOp | graph.ConstantOp | ViewLike)


def _derive(ops: Iterable[Operation], invariants: Invariants) -> dict[Operation, _Derivation]:
    """The derivation of each op, by value numbering on a hash of the op and its operands."""
    text = cache(str)
    derivations: dict[Operation, _Derivation] = {}
    of_value: dict[SSAValue, _Derivation] = {}
    by_digest: dict[str, _Derivation] = {}
    for op in ops:
        operands = [of_value[operand] for operand in op.operands]
        # Micro-batches, phases and gradients share a value, but each device needs its own.
        structure = structure_of(op, [PLACEMENT, PIECE, BACKWARD, RECOMPUTED])
        parts = [*map(text, structure), *(x.digest for x in operands)]
        if (device := graph.placement_of(op).device) is not None:
            parts.append(f"device {device}")
        if isinstance(op, graph.ReadOp):
            variable = invariants.frozen[op.symbol]
            source = variable.source
            # No path counts, so that programs from the cache share values with those for a copy.
            is_stored = isinstance(source, graph.FileAttr)
            parts.append(repr(replace(source.data, path="")) if is_stored else text(source))
            stem = re.sub(r"[^\w.]+", "_", variable.variable_name, flags=re.ASCII)[-_STEM_LENGTH:]
        else:
            largest = max(op.operands, key=lambda x: invariants.source_size(x) or 0, default=None)
            stem = of_value[largest].stem if largest else "constant"
        digest = sha256(repr(parts).encode()).hexdigest()
        views = operands[0].views + 1 if isinstance(op, ViewLike) else 0
        new = _Derivation(op, operands, digest, stem, len(by_digest), views)
        derivations[op] = of_value[op.results[0]] = by_digest.setdefault(digest, new)
    return derivations


def _choose_roots(ops: Sequence[Operation], invariants: Invariants) -> list[Operation]:
    """The last invariant ops that do real work and whose results the run needs."""
    leaving, roots = set[Operation](), list[Operation]()
    for op in reversed(ops):
        (result,) = op.results
        if all(use.operation in leaving for use in result.uses):
            leaving.add(op)
        elif not _is_free(op) and invariants.is_worth_materializing(result):
            leaving.add(op)
            roots.append(op)
    return roots


def _plan_initializers(derivations: Iterable[_Derivation]) -> dict[_Derivation, list[_Derivation]]:
    """The steps of each initializer, in order. Work that several of them need is stored too."""
    steps: dict[_Derivation, list[_Derivation]] = {}
    for step in sorted(set(derivations), key=lambda step: -step.position):
        is_copied = _is_free(step.op) and step.views <= _MAX_COPIED_VIEWS
        step.is_stored |= len(step.needed_by) > 1 and not is_copied
        if step.is_stored:
            steps[step] = [step]
        for stored in step.needed_by:
            steps[stored].append(step)
        for operand in step.operands:
            operand.needed_by |= {step} if step.is_stored else step.needed_by
    return {stored: steps[stored][::-1] for stored in reversed(steps)}


def _initializer(
    name: str, steps: Sequence[_Derivation], variables: dict[_Derivation, graph.VariableOp]
) -> FuncOp:
    block, values = Block(), dict[_Derivation, SSAValue]()
    for step in steps:
        if step.is_stored and step is not steps[-1]:
            op = graph.ReadOp(variables[step])
        else:
            operands = (values[operand] for operand in step.operands)
            op = step.op.clone(dict(zip(step.op.operands, operands, strict=True)))
        block.add_op(op)
        values[step] = op.results[0]
    result = values[steps[-1]]
    block.add_op(ReturnOp(result))
    return FuncOp(name, ([], [result.type]), Region(block), "private")


def _declare(
    module: ModuleOp, plan: dict[_Derivation, list[_Derivation]]
) -> dict[_Derivation, graph.VariableOp]:
    """Adds a computed variable and its initializer for each stored value that has none yet."""
    symbols, block = symbols_of(module), module.body.block
    first_function = functions_of(module)[0]
    variables: dict[_Derivation, graph.VariableOp] = {}
    for stored, steps in plan.items():
        variable = symbols.get(stored.name)
        if not isinstance(variable, graph.VariableOp):
            function = _initializer(f"{stored.name}.init", steps, variables)
            source = graph.ComputedAttr(SymbolRefAttr(function.sym_name))
            variable = graph.VariableOp(stored.name, stored.op.result_types[0], source, frozen=True)
            block.insert_op_before(variable, first_function)
            block.add_op(function)
        variables[stored] = variable
    return variables


def _invariant_ops(module: ModuleOp, invariants: Invariants) -> list[Operation]:
    """The invariant ops in order, less those that are in an initializer already."""
    initializers = initializers_of(module)
    functions = (f for f in functions_of(module) if f.sym_name.data not in initializers)
    return [op for f in functions for op in f.walk() if op.results and op.results[0] in invariants]


@dataclass(frozen=True)
class HoistPass(Pass):
    """Afterwards a run does no work that depends only on frozen variables and constants.

    Each such value is a frozen variable that a private function computes once. The variable's
    name holds a hash of the whole derivation, so equal names mean equal values, even in different
    modules. Views stay in the run, and so do large values made by repeating small ones.
    """

    name = "graph-hoist-invariants"
    needs = (*VALUES, FROZEN_WEIGHTS)

    def rewrite(self, module: ModuleOp) -> None:
        invariants = Invariants(module)
        ops = _invariant_ops(module, invariants)
        if not (roots := _choose_roots(ops, invariants)):
            return
        derivations = _derive(ops, invariants)
        for root in roots:
            derivations[root].is_stored = True
        variables = _declare(module, _plan_initializers(derivations.values()))
        for root in roots:
            read = graph.ReadOp(variables[derivations.pop(root)])
            inherit(read, root)
            pass_name_on(root, read.result)
            Rewriter.replace_op(root, read)
        for op in reversed(derivations):
            if not op.results[0].uses:
                Rewriter.erase_op(op)
        erase_unused_variables(module)
