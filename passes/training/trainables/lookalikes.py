"""Warnings about guessed verdicts, and about parameters that an exporter has merged or untied."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ....dialects import graph
from ....dialects.graph.marks import ADAPTER, DECLARED
from ....dialects.names import label_of
from ....dialects.types import dtype_of, rank_of, shape_of, size_of
from ....support.dtypes import Array, is_float
from ....support.messages import listed
from ...analysis.matching import origin_of
from ..autodiff.rules import UNREACHED
from .choose import Verdict
from .uses import Uses, elements_at, other_operand

_CORNER = 8
"""The side of the square by which two matrices are compared, so that none is read whole."""

_ROLES: dict[type[Operation], str] = {
    graph.AddOp: "bias",
    graph.MulOp: "scale",
    graph.MatmulOp: "matrix",
    graph.ConvOp: "kernel",
}


def _merged(variable: graph.VariableOp, uses: Uses) -> Iterator[str]:
    """Warnings that several layers use the variable in one role, as after an exporter's merge.

    One node is one layer, however many ops it has become. A declared weight, or an adapter's, never
    met an exporter.
    """
    if variable.trainable or not variable.attributes.keys().isdisjoint((DECLARED, ADAPTER)):
        return
    layers: dict[str, set[str]] = {}
    for use in uses.of_variable(variable):
        role, reads = _ROLES.get(type(use.operation)), uses.reads[variable.sym_name.data]
        if role and origin_of(other_operand(use)) not in reads:
            layers.setdefault(role, set()).add(label_of(use.operation))
    for role, labels in layers.items():
        if (count := len(labels)) > 1:
            examples = " and ".join(map(repr, sorted(labels)[:2]))
            yield (
                f"{variable.variable_name!r} is the {role} of {count} layers, such as {examples}, "
                "which will train as one; unless they are meant to share it, the exporter merged "
                "equal parameters, so export again with optimize=False"
            )


def _corner(variable: graph.VariableOp, bound: Mapping[str, Array]) -> Array | None:
    rows, columns = shape_of(variable.type)
    width = min(columns, _CORNER)
    starts = range(0, min(rows, _CORNER) * columns, columns)
    runs = elements_at(variable, [range(start, start + width) for start in starts], bound)
    return None if runs is None else np.stack(runs)


def _twins(matrices: Sequence[Verdict], bound: Mapping[str, Array]) -> Iterator[str]:
    """Warnings about each matrix that looks like a transposed copy of an earlier one."""
    seen: dict[object, Verdict] = {}
    for verdict in matrices:
        corner, type = _corner(verdict.variable, bound), verdict.variable.type
        if corner is None or np.array_equal(corner, corner.T) or (corner == corner[0, 0]).all():
            continue
        twin = seen.get((shape_of(type)[::-1], dtype_of(type), corner.T.tobytes()))
        if twin and (twin.trains or verdict.trains):
            yield (
                f"{verdict.variable.variable_name!r} looks like a transposed copy of "
                f"{twin.variable.variable_name!r}, and the two will drift apart; if they were "
                "tied, export again with dynamo=True, or with do_constant_folding=False"
            )
        seen[shape_of(type), dtype_of(type), corner.tobytes()] = verdict


def _guesses(verdicts: Iterable[Verdict]) -> Iterator[str]:
    """One warning that names all the variables whose verdict is a guess, if there are any."""
    groups: dict[tuple[bool, str], list[str]] = {}
    for verdict in verdicts:
        if verdict.is_guess:
            names = groups.setdefault((verdict.trains, verdict.reason), [])
            names.append(verdict.variable.variable_name)
    if groups:
        guesses = "; ".join(
            f"{'training' if trains else 'not training'} {listed(names)} ({reason})"
            for (trains, reason), names in sorted(groups.items())
        )
        yield (
            f"the model does not say what trains, so by a guess: {guesses}. To decide, give "
            """--freeze NAME or --train '*' --train NAME (freeze=[NAME], trainable=["*", NAME])"""
        )


def training_warnings(
    module: ModuleOp, verdicts: Mapping[str, Verdict], bound: Mapping[str, Array] | None = None
) -> list[str]:
    """The warnings to give before training. `bound` holds the arrays of `#graph.bound`."""
    uses, trained = Uses.of(module), [verdict for verdict in verdicts.values() if verdict.trains]
    floats = [verdict for verdict in verdicts.values() if is_float(dtype_of(verdict.variable.type))]
    matrices = [v for v in floats if rank_of(v.variable.type) == 2 and size_of(v.variable.type)]
    return [
        *_guesses(verdicts.values()),
        *(
            f"{verdict.variable.variable_name!r} will not change, as {UNREACHED}"
            for verdict in trained
            if verdict.reason == UNREACHED
        ),
        *(warning for verdict in trained for warning in _merged(verdict.variable, uses)),
        *_twins(matrices, bound or {}),
    ]
