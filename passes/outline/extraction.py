"""Building a function for each chosen repeat, and calls to it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects.graph.placement import place
from ...dialects.module import symbols_of
from ...dialects.names import LABELS, TENSOR_NAME, to_labels
from ..analysis import CallExpansion
from ..utils.rewriting import inherit
from .repeats import Repeat
from .sequence import OpSequence


@dataclass(frozen=True)
class _Interface:
    """A function's name, and its arguments and results as indices of a window's references."""

    name: str
    arguments: Sequence[int]
    results: Sequence[int]


class Extraction:
    """The decisions of outlining: each function's interface, and what moves or becomes a call."""

    def __init__(self, module: ModuleOp, sequence: OpSequence, repeats: Sequence[Repeat]):
        """`repeats` starts with the whole sequence, and has each repeat before those inside it."""
        whole, *outlined = repeats
        self._sequence, symbols = sequence, symbols_of(module)
        self._expansion = CallExpansion(symbols)
        names = (name for number in count() if (name := f"outlined{number}") not in symbols)
        starts: dict[Repeat, list[int]] = defaultdict(list, {whole: [0]})
        for repeat in repeats:
            for offset, inner in repeat.nested.items():
                starts[inner] += [start + offset for start in starts[repeat]]
        self._interfaces = {x: self._interface(next(names), starts[x], x.length) for x in outlined}
        self.occurrences = {sequence.ops[start]: (x, start) for start, x in whole.nested.items()}
        """The repeat and the start of each outermost occurrence, by its first op."""

        self.hoisted: dict[Operation, InsertPoint] = {}
        self.deferred: dict[Operation, InsertPoint] = {}
        for first, (repeat, start) in self.occurrences.items():
            end = start + repeat.length
            ahead, behind = InsertPoint.before(first), InsertPoint.after(sequence.ops[end - 1])
            for position in range(start + 1, end):
                self.hoisted.update((op, ahead) for op in sequence.hoistable.get(position, ()))
                self.deferred.update((op, behind) for op in sequence.deferrable.get(position, ()))

    def ops(self, repeat: Repeat, start: int) -> list[Operation]:
        return self._sequence.ops[start : start + repeat.length]

    def _interface(self, name: str, starts: Sequence[int], length: int) -> _Interface:
        """The values that enter a window, and those that are used outside in any occurrence."""
        sequence, results = self._sequence, set[int]()
        signature = sequence.use_def_signature(starts[0], length)
        new = [n for n, distance in enumerate(signature) if not distance]
        first = set(sequence.ops[starts[0] : starts[0] + length])
        references = sequence.references_in(starts[0], length)
        made = {n for n in new if references[n].owner in first}
        for start in starts:
            ops = set(sequence.ops[start : start + length])
            references = sequence.references_in(start, length)
            uses = ((n, use) for n in made - results for use in references[n].uses)
            results.update(n for n, use in uses if use.operation not in ops)
        return _Interface(name, [n for n in new if n not in made], sorted(results))

    def _boundary(self, repeat: Repeat, start: int) -> tuple[list[SSAValue], list[SSAValue]]:
        """The values that enter and leave an occurrence."""
        interface = self._interfaces[repeat]
        values = self._sequence.references_in(start, repeat.length)
        return [values[n] for n in interface.arguments], [values[n] for n in interface.results]

    def call(self, repeat: Repeat, start: int, values: dict[SSAValue, SSAValue]) -> func.CallOp:
        """A call for an occurrence. As `clone` does, it looks up and extends `values`."""
        arguments, results = self._boundary(repeat, start)
        call = func.CallOp(
            self._interfaces[repeat].name,
            [values.get(argument, argument) for argument in arguments],
            [result.type for result in results],
        )
        ops = self.ops(repeat, start)
        call.attributes[LABELS] = to_labels(x for op in ops for x in self._expansion.labels(op))
        inherit(call, ops[0])
        place(call, micro_batch=None)
        for old, new in zip(results, call.results, strict=True):
            values[old], new.name_hint = new, old.name_hint
        return call

    def function(self, repeat: Repeat) -> func.FuncOp:
        """A function that clones the first occurrence, with a call for each nested repeat."""
        arguments, results = self._boundary(repeat, repeat.start)
        block = Block(arg_types=[argument.type for argument in arguments])
        values: dict[SSAValue, SSAValue] = dict(zip(arguments, block.args, strict=True))
        offset = 0
        while offset < repeat.length:
            position, inner = repeat.start + offset, repeat.nested.get(offset)
            op = self._sequence.ops[position]
            op = self.call(inner, position, values) if inner else op.clone(values)
            offset += inner.length if inner else 1
            op.attributes.pop(TENSOR_NAME, None)
            place(op, phase=None, micro_batch=None, slot=None)
            block.add_op(op)
        block.add_op(func.ReturnOp(*(values[result] for result in results)))
        type = (block.arg_types, [result.type for result in results])
        return func.FuncOp(self._interfaces[repeat].name, type, Region(block), "private")
