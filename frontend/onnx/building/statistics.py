"""The running statistics of batch normalisation, which each call of a layer updates in turn."""

from collections import ChainMap
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from ....dialects import graph
from ....dialects.graph.expr import Expr
from ....support.errors import ModelError

NewStatistics = dict[graph.VariableOp, Expr]


class RunningStatistics:
    """The latest value of each running statistic, in SSA form.

    Loops and branches yield the values that they update. So each variable is assigned once, outside
    them, and they stay free of the side effects that could not be differentiated.
    """

    def __init__(self, variable_of: Callable[[Expr], graph.VariableOp | None]):
        self._variable_of = variable_of
        self._latest = ChainMap[graph.VariableOp, Expr]()
        self._updated: dict[SSAValue, graph.VariableOp] = {}
        self._layers: dict[graph.VariableOp, list[graph.VariableOp | None]] = {}
        self._assignments: dict[graph.VariableOp, graph.AssignOp] = {}

    def claim(self, running: Sequence[Expr], others: Sequence[Expr]) -> list[graph.VariableOp]:
        """Marks the variables behind a layer's statistics `mutable`, and returns them.

        Two nodes may share them only as calls of one layer, whose `others` are the same too.
        """
        layer = [self._updated.get(x.value) or self._variable_of(x) for x in (*running, *others)]
        variables: list[graph.VariableOp] = []
        for tensor, variable in zip(running, layer, strict=False):
            if variable is None or variable.frozen:
                raise ModelError("update_batch_norm needs its running statistics as initializers")
            if self._layers.setdefault(variable, layer) != layer or layer.count(variable) > 1:
                raise ModelError(
                    f"update_batch_norm cannot update {variable.variable_name!r}, which has other "
                    "uses; if the exporter merged equal tensors, export again with optimize=False"
                )
            variable.mutable = UnitAttr()
            self._latest.maps[-1].setdefault(variable, tensor)
            variables.append(variable)
        return variables

    def latest(self, variable: graph.VariableOp) -> Expr:
        return self._latest[variable]

    def update(self, variable: graph.VariableOp, new: Expr) -> None:
        self._latest[variable], self._updated[new.value] = new, variable
        if len(self._latest.maps) == 1:
            if earlier := self._assignments.get(variable):
                Rewriter.erase_op(earlier)
            self._assignments[variable] = graph.AssignOp(variable, new.value)
            new.emit.builder.insert(self._assignments[variable])

    @contextmanager
    def in_region(self) -> Generator[NewStatistics]:
        """A context whose updates are only collected, for the op around them to yield."""
        collected: NewStatistics = {}
        self._latest.maps.insert(0, collected)
        try:
            yield collected
        finally:
            del self._latest.maps[0]
