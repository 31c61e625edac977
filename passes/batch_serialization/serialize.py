"""The passes that cut a batch into micro-batches."""

import warnings
from dataclasses import dataclass
from typing import ClassVar, Literal

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects import graph
from ...dialects.exchange import HostLoadOp
from ...dialects.graph.marks import BACKWARD
from ...dialects.names import label_of
from ...dialects.plugins import is_from_plugin, missing_entry
from ...dialects.types import shape_of
from ...support.errors import CompilerWarning, OptionError
from ..analysis.batch.membership import batched_inputs
from ..analysis.blocks import main_block
from ..analysis.tiling import TILING_RULES
from ..analysis.variables import variables_of
from ..base import Pass
from ..decompose import decompose
from ..needs import BATCH, NOT_SERIALIZED, PROGRAM
from ..training.autodiff.rules import RULES as GRADIENT_RULES
from ..training.expand_random import ExpandRandom
from ..utils.inline import inline_calls
from ..utils.rewriting import apply_once, apply_patterns, erase_dead
from .analysis import BatchAnalysis, Policy
from .order import Schedule
from .patterns import JoinMicroBatches, Joins, LoopSegment, UnrollSegment


@dataclass(frozen=True)
class SerializeBatchPass(Pass):
    """Afterwards the entry function computes its batch as `count` micro-batches, one by one.

    The batch is the first axis of the inputs. Ops that can be cut along it form segments, which
    end where an op needs the whole batch, or the phase or the device changes. Each segment becomes
    a loop, or clones placed in their `micro_batch`, whose slices take its number as an operand
    or, with `unroll-static`, have fixed bounds. Sizes differ by one at most. The clones can still
    be differentiated. Calls are inlined first. The batch size must be a number; other sizes may
    be open.
    """

    name = "graph-serialize-batch"
    needs = (*PROGRAM, NOT_SERIALIZED, BATCH)
    IS_FORWARD: ClassVar[bool] = True

    count: int = 2
    method: Literal["unroll-dynamic", "unroll-static", "loop"] = "unroll-dynamic"
    schedule: Schedule = "isomorphic"
    concat_on_device_change: bool = True
    concat_on_phase_change: bool = True

    def __post_init__(self) -> None:
        if self.count < 1:
            raise OptionError(f"{self.name}: count must be at least 1, got {self.count}")

    def rewrite(self, module: ModuleOp) -> None:
        if self.count == 1:
            return
        block = main_block(module)
        inline_calls(module, block)
        inputs = batched_inputs(block)
        first, axis = next(iter(inputs.items()))
        if (size := int(shape_of(first)[axis])) < self.count:
            raise OptionError(
                f"{_name_of(first)} has a batch of {size}, which cannot make {self.count} "
                "micro-batches; use a larger batch or fewer micro-batches"
            )
        if any(isinstance(op, graph.RandomOp) for op in block.ops):
            # As arithmetic on positions, a mask can be cut like any other tensor.
            apply_patterns(module, [ExpandRandom()])
            inputs = batched_inputs(block)
        loops = self.method == "loop"
        trains = any(variable.trainable for variable in variables_of(module).values())
        awaits_gradients = trains and not any(BACKWARD in op.attributes for op in block.ops)
        _decompose_untiled(module, awaits_gradients)
        policy = Policy(
            self.count,
            loops,
            self.method != "unroll-static",
            self.IS_FORWARD and not loops and awaits_gradients,
            self.concat_on_device_change,
            self.concat_on_phase_change,
        )
        analysis, joins = BatchAnalysis(module, block, inputs, policy), Joins()
        unroll = UnrollSegment(analysis, self.schedule == "isomorphic", joins)
        apply_once(module, LoopSegment(analysis) if loops else unroll)
        # Later segments find their operands by the tiled ops, so these go last.
        for op in reversed([op for segment in analysis.segments for op in segment.inside]):
            Rewriter.erase_op(op)
        if joins:
            apply_once(module, JoinMicroBatches(analysis, joins))
        erase_dead(block.ops)


@dataclass(frozen=True)
class SerializeStepPass(SerializeBatchPass):
    """Afterwards a finished step runs in micro-batches, as after `graph-serialize-batch`.

    Gradient ops are cut like any others, so forward and backward work share a segment across the
    loss. A weight's gradient is accumulated, and its update runs once, after the segment.
    """

    name = "graph-serialize-step"
    IS_FORWARD: ClassVar[bool] = False


def _decompose_untiled(module: ModuleOp, awaits_gradients: bool) -> None:
    """Writes out plugins' ops that have no batch rule, unless their gradient rule is still due."""
    decompose(module, kept={*TILING_RULES, *(GRADIENT_RULES if awaits_gradients else ())})
    for kind, op in {type(op): op for op in module.walk()}.items():
        if is_from_plugin(kind) and kind not in TILING_RULES:
            message = f"{missing_entry(op, 'batch rule')}, or it runs on the whole batch"
            warnings.warn(message, CompilerWarning, stacklevel=2)


def _name_of(input: SSAValue) -> str:
    if isinstance(op := input.owner, Operation):
        return op.resource.name() if isinstance(op, HostLoadOp) else repr(label_of(op))
    return f"input {input.name_hint!r}" if input.name_hint else "the first input"
