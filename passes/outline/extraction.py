"""Writing a function for each chosen repeat, and a call in place of each occurrence."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.graph.marks import DEFERRED
from ...dialects.graph.placement import place
from ...dialects.module import symbols_of
from ...dialects.names import LABELS, TENSOR_NAME, to_labels
from ..analysis import CallExpansion
from ..utils.rewriting import inherit
from .repeats import Repeat
from .sequence import OpSequence


@dataclass(frozen=True)
class _Interface:
    """A function's name, and its arguments and results as indices into a window's mentions."""

    name: str
    arguments: Sequence[int]
    results: Sequence[int]


def extract(module: ModuleOp, sequence: OpSequence, repeats: Sequence[Repeat]) -> None:
    """`repeats` starts with the whole sequence, and has each repeat before those inside it."""
    whole, *outlined = repeats
    if not outlined:
        return
    extraction = _Extraction(module, sequence, repeats)
    functions = [extraction.function(repeat) for repeat in reversed(outlined)]
    # To verify a call, xDSL scans the module from its start.
    Rewriter.insert_op(functions, InsertPoint.at_start(module.body.block))
    # From last to first, so that a call's arguments are still the values that the sequence knows.
    for start, repeat in reversed(whole.nested.items()):
        extraction.replace(repeat, start)


def _all_starts(repeats: Sequence[Repeat]) -> dict[Repeat, list[int]]:
    starts: dict[Repeat, list[int]] = defaultdict(list, {repeats[0]: [0]})
    for repeat in repeats:
        for offset, inner in repeat.nested.items():
            starts[inner] += [start + offset for start in starts[repeat]]
    return starts


class _Extraction:
    def __init__(self, module: ModuleOp, sequence: OpSequence, repeats: Sequence[Repeat]):
        self._sequence, symbols = sequence, symbols_of(module)
        self._expansion = CallExpansion(symbols)
        names = (name for number in count() if (name := f"outlined{number}") not in symbols)
        starts = _all_starts(repeats)
        self._interfaces = {
            repeat: self._interface(next(names), starts[repeat], repeat.length)
            for repeat in repeats[1:]
        }

    def _interface(self, name: str, starts: Sequence[int], length: int) -> _Interface:
        """The function returns each value that any occurrence needs."""
        sequence, results = self._sequence, set[int]()
        new = [n for n, distance in enumerate(sequence.wiring(starts[0], length)) if not distance]
        arguments = set(new)
        for start in starts:
            ops = set(sequence.ops[start : start + length])
            mentions = sequence.mentions_in(start, length)
            for index in new:
                if mentions[index].owner in ops:
                    arguments.discard(index)
                    if any(use.operation not in ops for use in mentions[index].uses):
                        results.add(index)
        return _Interface(name, sorted(arguments), sorted(results))

    def _boundary(self, repeat: Repeat, start: int) -> tuple[list[SSAValue], list[SSAValue]]:
        """The values that enter and leave an occurrence."""
        interface = self._interfaces[repeat]
        mentions = self._sequence.mentions_in(start, repeat.length)
        return [mentions[n] for n in interface.arguments], [mentions[n] for n in interface.results]

    def _call(self, repeat: Repeat, start: int, values: dict[SSAValue, SSAValue]) -> func.CallOp:
        """A call for an occurrence. As `clone` does, it looks up and extends `values`."""
        arguments, results = self._boundary(repeat, start)
        call = func.CallOp(
            self._interfaces[repeat].name,
            [values.get(argument, argument) for argument in arguments],
            [result.type for result in results],
        )
        ops = self._sequence.ops[start : start + repeat.length]
        call.attributes[LABELS] = to_labels(x for op in ops for x in self._expansion.labels(op))
        inherit(call, ops[0])
        place(call, micro_batch=None)
        for old, new in zip(results, call.results, strict=True):
            values[old], new.name_hint = new, old.name_hint
        return call

    def function(self, repeat: Repeat) -> func.FuncOp:
        arguments, results = self._boundary(repeat, repeat.start)
        block = Block(arg_types=[argument.type for argument in arguments])
        values: dict[SSAValue, SSAValue] = dict(zip(arguments, block.args, strict=True))
        for op in self._body(repeat, values):
            op.attributes.pop(TENSOR_NAME, None)
            place(op, phase=None, micro_batch=None, slot=None)
            block.add_op(op)
        block.add_op(func.ReturnOp(*(values[result] for result in results)))
        type = (block.arg_types, [result.type for result in results])
        return func.FuncOp(self._interfaces[repeat].name, type, Region(block), "private")

    def _body(self, repeat: Repeat, values: dict[SSAValue, SSAValue]) -> Iterator[Operation]:
        offset = 0
        while offset < repeat.length:
            position, inner = repeat.start + offset, repeat.nested.get(offset)
            op = self._sequence.ops[position]
            yield self._call(inner, position, values) if inner else op.clone(values)
            offset += inner.length if inner else 1

    def replace(self, repeat: Repeat, start: int) -> None:
        sequence, end = self._sequence, start + repeat.length
        values: dict[SSAValue, SSAValue] = {}
        before, after = list[Operation](), list[Operation]()
        call = self._call(repeat, start, values)
        for position in range(start + 1, end):
            for op in sequence.bystanders[position]:
                op.detach()
                if isinstance(op, graph.AssignOp):
                    op.attributes[DEFERRED] = UnitAttr()
                (after if isinstance(op, graph.AssignOp) else before).append(op)
        Rewriter.insert_op([*before, call, *after], InsertPoint.before(sequence.ops[start]))
        for old, new in values.items():
            old.replace_all_uses_with(new)
        for op in reversed(sequence.ops[start:end]):
            Rewriter.erase_op(op)
