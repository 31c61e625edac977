"""The marks that passes leave on ops for later passes: attributes that are part of the IR text."""

from enum import StrEnum

BACKWARD = "backward"
"""A unit attribute on each op that `graph-differentiate` adds.

Later passes tell the backward computation from the forward one by it.
"""

RECOMPUTE = "recompute"
"""A unit attribute on a forward op whose result the gradients must compute again.

`graph-recompute` obeys it and removes it.
"""

KEEP = "keep"
"""A unit attribute on a forward op whose result is never computed again for the gradients.

Recomputation starts from such results. `graph-recompute` obeys it and removes it.
"""

RECOMPUTED = "recomputed"
"""An integer attribute on the copies of forward ops that `graph-recompute` rematerializes.

It holds the number of the op's segment, or its phase, and keeps CSE from merging the copy with the
original.
"""

UPDATE = "update"
"""A unit attribute on each op that `graph-add-optimizer` adds, in place of `backward`.

Such ops run once in a step, whatever the number of micro-batches, and in the optimizer's slot of a
phase.
"""

SUMMED = "summed"
"""A unit attribute on the output of a loss that is a sum over the batch.

Accumulated gradients of such a loss are added up, and not averaged.
"""

CHECKSUM = "checksum"
"""A unit attribute on the sum of a gradient, which serves only to tell whether that is finite."""

SPECULATIVE = "speculative"
"""A unit attribute on a variable or a remote buffer that a step writes before it proves good.

The runtime takes those writes back unless the run ends with `@training.step` advanced.
"""

DECLARED = "declared"
"""A unit attribute on a variable that came from `Builder.variable`, and not from an exporter.

`graph-choose-trainables` takes it for a weight, however much it looks like a constant.
"""

ADAPTER = "adapter"
"""A unit attribute on a variable that belongs to a LoRA adapter.

Where there are any, `graph-choose-trainables` trains those, and others only if they are named.
"""

COUNTS = "counts"
"""A unit attribute on a bound variable whose elements are those of a kernel that counts.

Passes cannot read a bound array, so the frontend that has it says so.
"""

FITS_BF16 = "fits_bf16"
"""A unit attribute on a frozen f32 variable, all of whose elements bf16 holds exactly.

`graph-find-exact-weights` sets it. The planner counts half the bytes, and `graph-narrow-weights`
stores only those.
"""

STORED_NARROW = "stored_narrow"
"""A unit attribute on a 16-bit variable that stands for an f32 weight, as after `abele import`.

If it trains, `graph-widen-trainables` makes it f32.
"""

ROLE = "role"
"""A string attribute on a variable whose purpose the model states.

A `parameter` trains by default, whatever its uses. A `buffer`, a `constant`, `class_weights` and a
scale of `quantization` do not.
"""


class StatedRole(StrEnum):
    """A variable's purpose, by the exporter's word or by the definition of an op that takes it."""

    PARAMETER = "parameter"
    BUFFER = "buffer"
    CONSTANT = "constant"
    CLASS_WEIGHTS = "class_weights"
    QUANTIZATION = "quantization"


CONSTANT_NODE = "constant_node"
"""A unit attribute on a variable that stands for a `Constant` node, so that it can train.

If it does not train and fits in a literal, `graph-freeze` makes it a constant.
"""

PIECE = "piece"
"""An integer attribute on the ops that splitting makes, which holds the number of their piece.

Ops with different attributes are never fused, so the work on two pieces stays apart. The last piece
needs no mark.
"""

DEFERRED = "deferred"
"""A unit attribute on an assignment that `graph-outline` has moved behind a call.

When lowering inlines the call, it moves the assignment back to the op that computes its value.
"""

REDUCED = "reduced"
"""A unit attribute on a function whose loss and gradients `graph-reduce` has summed over replicas.

Nothing may be differentiated after that, as the new gradients would stay each replica's own.
"""
