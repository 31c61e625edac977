"""Turning groups of elementwise ops into `graph.fused`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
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


def _fused(ops: Sequence[Operation], results: Sequence[SSAValue]) -> graph.FusedOp:
    emit = BodyBuilder()
    inputs: list[SSAValue] = []
    elements: dict[SSAValue, SSAValue] = {}
    for op in ops:
        for x in op.operands:
            if x in elements:
                continue
            if constant := splat_source(x):
                elements[x] = emit.constant(constant.value.array(()), dtype_of(x))
            else:
                elements[x] = emit.argument(dtype_of(x))
                inputs.append(x)
        scalars = scalar_results(emit, op, [elements[x] for x in op.operands])
        elements.update(zip(op.results, scalars, strict=True))
    inputs, body = canonical_body(emit.finish([elements[x] for x in results]), inputs)
    return graph.FusedOp(inputs, [result.type for result in results], body)


def _replace(group: Group, positions: Mapping[Operation, int]) -> None:
    """Replaces a group's ops by one `graph.fused`, where the last of them stood."""
    ops = sorted(group.ops, key=positions.__getitem__)
    results = [x for op in ops for x in op.results if any(group.outside_users(x))]
    if results:
        fused = _fused(ops, results)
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
        for block in _blocks_with_work(module):
            grouping = Grouping(block)
            for group in grouping.groups:
                _replace(group, grouping.positions)
