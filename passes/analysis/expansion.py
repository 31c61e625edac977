"""The expansion of calls: how many ops each one runs, and their labels at that call site."""

from collections import Counter
from collections.abc import Mapping

from xdsl.dialects import func
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation

from ...dialects import tile
from ...dialects.names import from_ir, from_labels, label_of
from ...support.dims import upper
from ...support.errors import ModelError, UnsupportedError
from ...support.limits import MAX_IR_NESTING, MAX_OPS, MAX_STEPS
from .blocks import blocks_of, outside_bodies
from .calls import AnyCallOp, callee_name, callees_first

_Labelled = tile.ComputeSetOp | tile.CopyOp | tile.RangeStepOp


def _has_label(op: Operation) -> bool:
    for result in op.results:
        if isinstance(result.type, TensorType):
            return True
    return isinstance(op, _Labelled)


def _own_label(op: Operation) -> str:
    return from_ir(op.label) if isinstance(op, _Labelled) else label_of(op)


def check_call_limits(symbols: Mapping[str, Operation]) -> None:
    """Refuses calls that nest too deep, and a tile program with too many steps to ever finish."""
    depths, steps = Counter[str](), Counter[str]()

    def steps_in(op: Operation, function: str) -> int:
        if isinstance(op, AnyCallOp):
            callee = callee_name(op)
            depths[function] = max(depths[function], 1 + depths[callee])
            return 1 + steps[callee] if isinstance(op, tile.CallOp) else 0
        if isinstance(op, tile.ComputeSetOp | tile.CopyOp | tile.StartOp):
            return 1
        count = sum(steps_in(inner, function) for block in blocks_of(op) for inner in block.ops)
        return upper(op.trips) * max(count, 1) if isinstance(op, tile.RepeatOp) else count

    for function in callees_first(symbols):
        name = function.sym_name.data
        steps[name] = steps_in(function, name)
        if depths[name] > MAX_IR_NESTING:
            raise UnsupportedError(f"the calls in @{name} nest over {MAX_IR_NESTING} deep")
        if steps[name] > MAX_STEPS:
            raise UnsupportedError(
                f"the loops and calls in @{name} take {steps[name]:,} steps, and a run may take "
                f"at most {MAX_STEPS:,}"
            )


class CallExpansion:
    """The sizes and labels of functions as if all calls were inlined.

    It counts the ops that make tensors, or at tile level the compute sets and copies.
    """

    def __init__(self, symbols: Mapping[str, Operation]):
        self.functions = callees_first(symbols)
        self._by_name = {function.sym_name.data: function for function in self.functions}
        self._sizes: dict[func.FuncOp, int] = {}
        for function in self.functions:
            self._sizes[function] = sum(map(self.size, outside_bodies(function)))

    def callee(self, op: Operation) -> func.FuncOp | None:
        return self._by_name.get(callee_name(op)) if isinstance(op, AnyCallOp) else None

    def size(self, op: Operation) -> int:
        """The number of labels that an op has, without its regions."""
        callee = self.callee(op)
        return self._sizes[callee] if callee else int(_has_label(op))

    def check_size(self, function: func.FuncOp) -> None:
        if self._sizes[function] > MAX_OPS:
            raise UnsupportedError(
                f"the calls in @{function.sym_name.data} stand for {self._sizes[function]:,} ops, "
                f"and at most {MAX_OPS:,} can be compiled; repeat with a loop instead"
            )

    def labels(self, op: Operation) -> list[str]:
        """An op's label, or those of all that it calls. The outermost call that has any counts."""
        labels, pending = list[str](), [op]
        while pending:
            if (callee := self.callee(op := pending.pop())) is None:
                if _has_label(op):
                    labels.append(_own_label(op))
            elif (given := from_labels(op)) is None:
                pending += reversed(list(outside_bodies(callee)))
            elif len(given) == self._sizes[callee]:
                labels += given
            else:
                raise ModelError(
                    f"a call of @{callee.sym_name.data} has {len(given)} labels for "
                    f"{self._sizes[callee]} ops; correct or remove its `labels`"
                )
        return labels
