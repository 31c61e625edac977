"""Turning groups of elementwise ops into `graph.fused`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.scalar import copy_of_body
from ...dialects.types import dtype_of
from ..analysis.matching import producer, splat_source
from ..base import Pass
from ..decompose import decompose
from ..utils.body_builder import BodyBuilder
from ..utils.compose_views import COMPOSING_PATTERNS
from ..utils.rewriting import apply_patterns, inherit, pass_name_on
from ..utils.scalar_forms import scalar_results
from .canonical import canonical_body
from .grouping import Group, Grouping
from .through_views import move_above_views

_Bodies = dict[Hashable, tuple[list[int], Region]]
"""The canonical body for each structure of a group, with the positions of the inputs it takes."""


def _fused(ops: Sequence[Operation], results: Sequence[SSAValue], bodies: _Bodies) -> graph.FusedOp:
    """The ops as one. Equal groups, as in equal layers and pieces, get copies of one body."""
    made = {result: None for op in ops for result in op.results}
    inputs = [*{x: None for op in ops for x in op.operands if x not in made}]
    splats = [(constant := splat_source(x)) and constant.value for x in inputs]
    numbers = {value: number for number, value in enumerate((*inputs, *made))}
    key = (
        *map(dtype_of, numbers),
        *(splat and splat.array(()).tobytes() for splat in splats),
        *(
            (op.name, *op.properties.items(), *op.regions, *map(numbers.get, op.operands))
            for op in ops
        ),
        *map(numbers.get, results),
    )
    if key not in bodies:
        emit = BodyBuilder()
        elements = {
            x: emit.constant(splat.array(()), dtype_of(x)) if splat else emit.argument(dtype_of(x))
            for x, splat in zip(inputs, splats, strict=True)
        }
        for op in ops:
            scalars = scalar_results(emit, op, [elements[x] for x in op.operands])
            elements.update(zip(op.results, scalars, strict=True))
        arguments = [x for x, splat in zip(inputs, splats, strict=True) if not splat]
        used, body = canonical_body(emit.finish([elements[x] for x in results]), arguments)
        bodies[key] = [numbers[x] for x in used], body
    positions, body = bodies[key]
    return graph.FusedOp(
        [inputs[n] for n in positions], [x.type for x in results], copy_of_body(body)
    )


def _replace(group: Group, positions: Mapping[Operation, int], bodies: _Bodies) -> None:
    """Replaces a group's ops by one `graph.fused`, where the last of them stood."""
    ops = sorted(group.ops, key=positions.__getitem__)
    results = [x for op in ops for x in op.results if any(group.outside_users(x))]
    if results:
        fused = _fused(ops, results, bodies)
        inherit(fused, group.last)
        stores = sorted(group.stores, key=positions.__getitem__)
        for store in stores:
            store.detach()
        Rewriter.insert_op([fused, *stores], InsertPoint.after(group.last))
        if results[0].index == 0:
            pass_name_on(results[0].op, fused.outputs[0])
        for old, new in zip(results, fused.outputs, strict=True):
            new.name_hint = old.name_hint
            old.replace_all_uses_with(new)
    constants = {c: None for op in ops for x in op.operands if (c := producer(x, graph.ConstantOp))}
    for op in (*reversed(ops), *constants):
        if not any(result.uses for result in op.results):
            Rewriter.erase_op(op)


def _blocks_with_work(module: ModuleOp) -> list[Block]:
    work = (op for op in module.walk() if isinstance(op, graph.ElementwiseOp | graph.FusedOp))
    return list({block: None for op in work if (block := op.parent) is not None})


@dataclass(frozen=True)
class FuseElementwisePass(Pass):
    """Afterwards all elementwise work is in `graph.fused` ops, merged wherever that pays.

    Splats are constants in the bodies, and values that others need too are further results,
    unless that would cost a matmul or a convolution its epilogue. Work moves above reshapes and
    transposes to join its producer, but never joins ops that have other annotations.
    """

    name = "graph-fuse-elementwise"

    def rewrite(self, module: ModuleOp) -> None:
        decompose(module)
        if sum(map(move_above_views, _blocks_with_work(module))):
            apply_patterns(module, COMPOSING_PATTERNS)
        bodies: _Bodies = {}
        for block in _blocks_with_work(module):
            grouping = Grouping(block)
            for group in grouping.groups:
                _replace(group, grouping.positions, bodies)
